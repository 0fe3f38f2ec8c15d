package etcd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

// Snapshot writes the local member's database, and then the SHA-256 of it.
func (c *Client) Snapshot(ctx context.Context, out io.Writer) error {
	body, err := c.post(ctx, Local, "maintenance/snapshot", request{})
	if err != nil {
		return err
	}
	defer body.Close()
	for stream := json.NewDecoder(body); ; {
		var message struct {
			Result *struct {
				Blob []byte `json:"blob"`
			} `json:"result"`
		}
		if err := stream.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || message.Result == nil {
			return errors.Join(errors.New("etcd broke off the snapshot"), err)
		}
		if _, err := out.Write(message.Result.Blob); err != nil {
			return err
		}
	}
}

// Snapshot writes a snapshot straight from the disk. It is for a member that is stopped, or
// that started without a quorum and so answers nobody. Such a member writes nothing.
func (d Data) Snapshot(out io.Writer) error {
	file, err := os.Open(filepath.Join(d.member(), "snap/db"))
	if err != nil {
		return problem.New("this machine has no etcd data", "ask another control plane")
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(out, hash), file); err != nil {
		return err
	}
	if after, err := file.Stat(); err != nil || !after.ModTime().Equal(before.ModTime()) {
		return problem.New("etcd wrote to its data during the copy", "try again")
	}
	_, err = out.Write(hash.Sum(nil))
	return err
}

// Stage checks a snapshot and keeps it for Restore. One that fails leaves no trace.
func (d Data) Stage(ctx context.Context, snapshot io.Reader) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	return atomicfile.Fill(d.staged(), 0o600, func(file *os.File) error {
		if _, err := io.Copy(file, snapshot); err != nil {
			return fmt.Errorf("cannot store the snapshot in %s: %w", d, err)
		}
		if whole, err := filesum.EndsInItsDigest(file); err != nil || !whole {
			return cmp.Or(err, problem.New("the snapshot is damaged, cut short or not etcd's", "use one that 'imgbuild cluster snapshot' wrote"))
		}
		if err := command.Run(ctx, "etcdutl", "snapshot", "status", file.Name()); err != nil {
			return fmt.Errorf("etcd cannot read the snapshot, so use another: %w", err)
		}
		return nil
	})
}
