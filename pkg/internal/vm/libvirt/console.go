package libvirt

import (
	"bytes"
	"context"
	"fmt"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
)

const (
	downloadTries   = 3
	downloadTimeout = 10 * time.Second
)

// Console returns what a machine's serial port has shown since it was switched on.
func (h *Host) Console(ctx context.Context, name string) ([]byte, error) {
	volume, err := h.findVolume(name + "." + consolePart)
	if err != nil {
		return nil, err
	}
	for try := 1; try <= downloadTries; try++ {
		var text []byte
		done := make(chan error, 1)
		go h.download(volume, &text, done)
		select {
		case err := <-done:
			// A stream that has ended too early looks like an empty file.
			if err != nil || len(text) > 0 || try == downloadTries {
				return text, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(downloadTimeout):
		}
	}
	return nil, fmt.Errorf("libvirt has not sent the console of %s in %s", name, downloadTries*downloadTimeout)
}

// download takes a connection of its own. Now and then libvirt sends a packet after a stream's
// end, and go-libvirt then blocks every call on that connection for good.
func (h *Host) download(volume golibvirt.StorageVol, text *[]byte, done chan<- error) {
	daemon, err := golibvirt.ConnectToURI(h.uri)
	if err != nil {
		done <- err
		return
	}
	var received bytes.Buffer
	err = daemon.StorageVolDownload(volume, &received, 0, 0, 0)
	*text = received.Bytes()
	done <- err
	_ = daemon.Disconnect()
}
