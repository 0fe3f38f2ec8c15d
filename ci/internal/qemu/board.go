//go:build integration

package qemu

import (
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/swtpm"
	"imgbuild/internal/testutil/testneed"
)

// Board is what stays with a machine when its disk is taken out: a software TPM, and the firmware's variables.
type Board struct {
	dir string
	tpm *swtpm.Process
}

// NewBoard returns one that is new from the factory.
func NewBoard(t testing.TB) *Board {
	t.Helper()
	testneed.Programs(t, "swtpm")
	// A test's own folder may be too long for a socket.
	dir, err := os.MkdirTemp("", "board")
	testneed.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return &Board{dir: dir}
}

// TPM is the board's TPM, for use while no guest runs on it.
func (b *Board) TPM() swtpm.TPM { return swtpm.TPM(b.dir) }

// TPMID returns what an inventory row knows the TPM by.
func (b *Board) TPMID(t testing.TB) string {
	t.Helper()
	key, err := b.TPM().Opener(t.Context()).EndorsementKey()
	testneed.Must(t, err)
	id, err := enrol.EndorsementID(key)
	testneed.Must(t, err)
	return id
}

func (b *Board) socket() string { return b.TPM().Socket() }

func (b *Board) serialSocket() string { return filepath.Join(b.dir, "serial") }

func (b *Board) powerOn(t testing.TB) {
	t.Helper()
	var err error
	b.tpm, err = b.TPM().Start(t.Context())
	testneed.Must(t, err)
}

func (b *Board) powerOff() { b.tpm.Stop() }
