// Package archive turns a snapshot into a backup, and back. It is apart from package backup, so that a worker's agent
// does not link the encryption.
package archive

import (
	"compress/gzip"
	"errors"
	"io"

	"imgbuild/internal/api/envelope"
)

// Pack writes the backup with that name.
func Pack(out io.Writer, keys envelope.Keys, name string, snapshot io.Reader) error {
	sealed, err := keys.Seal(out)
	if err != nil {
		return err
	}
	packer := gzip.NewWriter(sealed)
	packer.Name = name
	_, err = io.Copy(packer, snapshot)
	return errors.Join(err, packer.Close(), sealed.Close())
}

// Unpack writes the snapshot in a backup, and returns the name that the backup was made with.
func Unpack(snapshot io.Writer, keys envelope.Keys, in io.Reader) (name string, err error) {
	content, err := keys.Open(in)
	if err != nil {
		return "", err
	}
	unpacker, err := gzip.NewReader(content)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(snapshot, unpacker)
	return unpacker.Name, err
}
