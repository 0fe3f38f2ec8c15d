package netboot

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	maxConnections = 4096
	maxRequestSize = 16 << 10
	requestTimeout = 20 * time.Second
	// answerTimeout lets a root image cross a link of 2 Mbit/s.
	answerTimeout = time.Hour
)

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	var open atomic.Int64
	server := &http.Server{
		Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: answerTimeout, IdleTimeout: requestTimeout, MaxHeaderBytes: maxRequestSize,
		// A listener that counted would hide the socket from sendfile.
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				open.Add(-1)
			} else if state == http.StateNew && open.Add(1) > maxConnections {
				_ = conn.Close()
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

// readJSON answers a request that it cannot read.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (message T, ok bool) {
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize)).Decode(&message) != nil {
		http.Error(w, "the request is not JSON of the expected shape, or is past the limit of 16 KiB", http.StatusBadRequest)
		return message, false
	}
	return message, true
}

func writeJSON[T any](w http.ResponseWriter, message T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(message) // Whoever has not got it asks again.
}
