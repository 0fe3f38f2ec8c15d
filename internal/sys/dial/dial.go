// Package dial opens a node's network connections. A test puts a network of its own into the context.
package dial

import (
	"context"
	"net"
	"time"
)

// Func is the signature of net.Dialer's DialContext.
type Func = func(ctx context.Context, network, address string) (net.Conn, error)

type key struct{}

// WithNetwork returns a context whose connections are opened by network.
func WithNetwork(ctx context.Context, network Func) context.Context {
	return context.WithValue(ctx, key{}, network)
}

// Within returns a dialer that gives up after timeout.
func Within(timeout time.Duration) Func {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if other, ok := ctx.Value(key{}).(Func); ok {
			return other(ctx, network, address)
		}
		return (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, address)
	}
}
