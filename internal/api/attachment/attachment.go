// Package attachment is the contract between the CNI plugin imgbuild-policy and the program that enforces
// NetworkPolicy. The plugin records a new pod's address, and holds the pod back until its rules are loaded.
// The API could not serve for that, as the kubelet reports an address only after the containers have started.
package attachment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
)

// Plugin is the name of the CNI program.
const Plugin = "imgbuild-policy"

// Table is the nftables table, of the family inet, that has the rules.
const Table = "imgbuild-policy"

// Timeout is how long a pod waits for its rules before the kubelet is told to try again.
const Timeout = 45 * time.Second

// Dir is the folder that both programs see.
type Dir string

// NodeDir is in /run, because no pod outlives a boot.
const NodeDir Dir = "/run/imgbuild/network/policy"

// Attachment is one address of one pod on this node.
type Attachment struct {
	Sandbox   string     `json:"sandbox"`
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	UID       string     `json:"uid"`
	Address   netip.Addr `json:"address"`
}

// Answer is empty once the pod's rules are loaded.
type Answer struct {
	Problem string `json:"problem,omitempty"`
}

// Socket returns where the enforcing program reads an Attachment, and writes an Answer.
func (d Dir) Socket() string { return filepath.Join(string(d), "socket") }

// IsServed reports whether the enforcing program runs.
func (d Dir) IsServed() bool {
	conn, err := net.Dial("unix", d.Socket())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (d Dir) file(address netip.Addr) string {
	return filepath.Join(string(d), address.String()+".json")
}

// Add replaces the record of any earlier pod with the same address.
func (d Dir) Add(a Attachment) error { return fileio.KeepJSON(d.file(a.Address), a, 0o600) }

// Remove forgets a sandbox.
func (d Dir) Remove(sandbox string) error {
	all, err := d.List()
	for _, a := range all {
		if a.Sandbox == sandbox {
			err = errors.Join(err, fileio.Remove(d.file(a.Address)))
		}
	}
	return err
}

// List returns all attachments.
func (d Dir) List() (all []Attachment, _ error) {
	names, _ := fs.Glob(os.DirFS(string(d)), "*.json") // The pattern is sound.
	for _, name := range names {
		text, err := os.ReadFile(filepath.Join(string(d), name))
		if errors.Is(err, fs.ErrNotExist) {
			continue // Its pod has just gone.
		}
		var a Attachment
		if err == nil {
			err = json.Unmarshal(text, &a)
		}
		if err != nil {
			return all, fmt.Errorf("cannot read the attachment %s: %w", name, err)
		}
		all = append(all, a)
	}
	return all, nil
}

// Await returns once the rules for an attachment are loaded.
func (d Dir) Await(ctx context.Context, a Attachment) error {
	var conn net.Conn
	err := backoff.Poll(ctx, Timeout, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", d.Socket())
		return err
	})
	if err != nil {
		return fmt.Errorf("NetworkPolicy is not enforced on this node yet: see its pod of the DaemonSet kube-system/imgbuild-routes: %w", err)
	}
	defer conn.Close()
	// The other side gives up first, and says why.
	_ = conn.SetDeadline(time.Now().Add(Timeout + 5*time.Second))
	var answer Answer
	if err := errors.Join(json.NewEncoder(conn).Encode(a), json.NewDecoder(conn).Decode(&answer)); err != nil {
		return fmt.Errorf("imgbuild-routes has not confirmed the pod's NetworkPolicy rules: %w", err)
	}
	if answer.Problem != "" {
		return errors.New("the pod's NetworkPolicy rules are not loaded: " + answer.Problem)
	}
	return nil
}
