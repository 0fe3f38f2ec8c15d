package pxe

import (
	"bytes"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/pin/tftp/v3"
)

// maxTransfers bounds the sockets and the memory that TFTP takes.
const maxTransfers = 1024

// NewTFTP returns a server of these files, by name, that takes no writes.
func NewTFTP(files map[string][]byte) *tftp.Server {
	running := make(chan struct{}, maxTransfers)
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error {
		// Some firmware ends the name with a stray byte, and some puts a folder before it.
		data, found := files[path.Base(strings.ReplaceAll(strings.TrimSuffix(name, "\xff"), `\`, "/"))]
		if !found {
			return errors.New("no such file")
		}
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
		default:
			return errors.New("the server is busy")
		}
		_, err := to.ReadFrom(bytes.NewReader(data))
		return err
	}, nil)
	server.SetTimeout(2 * time.Second)
	server.SetRetries(8)
	server.SetBlockSize(1468) // What fits an ordinary frame.
	return server
}
