//go:build integration

package qemu

import (
	"crypto/ed25519"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// Key is an SSH key made for one test.
type Key struct {
	// Public is the line for authorized_keys, and File holds it.
	Public, File string
	signer       ssh.Signer
}

// NewKey makes a key.
func NewKey(t testing.TB) Key {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	testneed.Must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	testneed.Must(t, err)
	line := ssh.MarshalAuthorizedKey(signer.PublicKey())
	key := Key{Public: strings.TrimSpace(string(line)), File: filepath.Join(t.TempDir(), "key.pub"), signer: signer}
	testneed.Must(t, os.WriteFile(key.File, line, 0o644))
	return key
}

// Shell runs commands in a guest.
type Shell struct{ client *ssh.Client }

// Login waits until the guest at address lets user in.
func (k Key) Login(t testing.TB, lan *testnet.Net, user, address string) (shell Shell) {
	t.Helper()
	need.Eventually(t, Timeout, "a login at "+address, func() (err error) {
		shell, err = k.TryLogin(t, lan, user, address)
		return err
	})
	return shell
}

// TryLogin asks once.
func (k Key) TryLogin(t testing.TB, lan *testnet.Net, user, address string) (Shell, error) {
	address = net.JoinHostPort(address, "22")
	// The guest makes its host key at first boot, and nothing else is on this LAN.
	config := &ssh.ClientConfig{User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(k.signer)}, HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	conn, err := lan.DialContext(t.Context(), "tcp", address)
	if err != nil {
		return Shell{}, err
	}
	_ = conn.SetDeadline(time.Now().Add(Timeout))
	session, channels, requests, err := ssh.NewClientConn(conn, address, config)
	if err != nil {
		return Shell{}, err
	}
	shell := Shell{ssh.NewClient(session, channels, requests)}
	t.Cleanup(func() { _ = shell.client.Close() })
	return shell, conn.SetDeadline(time.Time{})
}

// Try runs a command line and returns all of its output.
func (s Shell) Try(line string) (string, error) {
	// The limit is on each command, as a test may keep a shell for longer.
	limit := time.AfterFunc(Timeout, func() { _ = s.client.Close() })
	defer limit.Stop()
	session, err := s.client.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	output, err := session.CombinedOutput(line)
	return strings.TrimSpace(string(output)), err
}

// Run is Try for a command that must succeed.
func (s Shell) Run(t testing.TB, line string) string {
	t.Helper()
	output, err := s.Try(line)
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return output
}

// Expect needs the output of each command line to match its pattern as a whole.
func (s Shell) Expect(t testing.TB, patterns map[string]string) {
	t.Helper()
	for line, pattern := range patterns {
		if output, _ := s.Try(line); !regexp.MustCompile(`(?s)^(` + pattern + `)$`).MatchString(output) {
			t.Errorf("%s printed %q, want %q", line, output, pattern)
		}
	}
}
