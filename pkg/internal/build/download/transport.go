// Package download gives HTTP downloads a transport that notices a stalled connection.
package download

import (
	"context"
	"net"
	"net/http"
	"time"
)

// A large file on a slow line may take any time, so the limit is on silence.
const stallTimeout = time.Minute

// NewTransport is http.DefaultTransport, with its proxy settings, but for giving up on a
// server that sends nothing for a minute.
func NewTransport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatientConn{conn}, nil
	}
	return transport
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
