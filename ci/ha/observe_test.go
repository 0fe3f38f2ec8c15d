//go:build integration && e2e

package ha

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func wantAddress(node corev1.Node, address string) error {
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address}) {
		return fmt.Errorf("its addresses are %v", node.Status.Addresses)
	}
	return nil
}

// handshake fails unless the API server on a machine has a certificate for serverName.
func (s *site) handshake(t *testing.T, name, serverName string) error {
	ca, err := os.ReadFile(filepath.Join(s.dir, "ca.crt"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	connection, err := s.lan.DialContext(t.Context(), "tcp", addressOf(name)+":6443")
	if err != nil {
		return err
	}
	defer connection.Close()
	return tls.Client(connection, &tls.Config{RootCAs: roots, ServerName: serverName}).HandshakeContext(t.Context())
}

// watchFewestServing counts the API servers that listen, until its result is called.
func (s *site) watchFewestServing(t *testing.T) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		fewest := len(three)
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			listening := 0
			for _, name := range three {
				if connection, err := s.lan.DialContext(t.Context(), "tcp", addressOf(name)+":6443"); err == nil {
					listening++
					_ = connection.Close()
				}
			}
			fewest = min(fewest, listening)
		}
		result <- fewest
	}()
	return func() int {
		cancel()
		return <-result
	}
}
