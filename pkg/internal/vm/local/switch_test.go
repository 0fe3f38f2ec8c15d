package local

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/vm"
)

const everyone = 0xff

// testFrame is a frame with QEMU's length before it. Each address is one byte, repeated.
func testFrame(to, from byte, text string) []byte {
	frame := slices.Concat(bytes.Repeat([]byte{to}, 6), bytes.Repeat([]byte{from}, 6), []byte("\x88\xb5"+text))
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

func plugIn(t *testing.T, dir string) *net.UnixConn {
	cable, err := dialSwitch(filepath.Join(dir, lanName))
	must(t, err)
	t.Cleanup(func() { _ = cable.Close() })
	must(t, cable.SetDeadline(time.Now().Add(time.Minute)))
	return cable
}

func send(t *testing.T, cable net.Conn, frame []byte) {
	t.Helper()
	_, err := cable.Write(frame)
	must(t, err)
}

func wantFrame(t *testing.T, cable net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(cable, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %q, want %q (%v)", got, want, err)
	}
}

func TestTheSwitchFloodsAndLearns(t *testing.T) {
	dir := t.TempDir()
	connectedHost(t, dir)
	a, b, c := plugIn(t, dir), plugIn(t, dir), plugIn(t, dir)
	hello, private, last := testFrame(everyone, 6, "hello"), testFrame(6, 2, "private"), testFrame(everyone, 2, "last")
	send(t, c, hello)
	wantFrame(t, a, hello)
	wantFrame(t, b, hello)
	send(t, a, slices.Concat(private, last))
	wantFrame(t, c, slices.Concat(private, last))
	wantFrame(t, b, last)
}

// This QEMU has no machine. Its hub joins the switch to a second socket, which the test reads.
func TestQEMUTakesFramesFromTheSwitch(t *testing.T) {
	testneed.Programs(t, vm.QEMU{}.Program())
	near, far := t.TempDir(), t.TempDir()
	connectedHost(t, near)
	connectedHost(t, far)
	receiver := plugIn(t, far)
	process := exec.CommandContext(t.Context(), vm.QEMU{}.Program(), "-machine", "none", "-nodefaults", "-display", "none",
		"-netdev", "socket,id=a,fd=3", "-netdev", "hubport,id=ha,hubid=0,netdev=a",
		"-netdev", "socket,id=b,fd=4", "-netdev", "hubport,id=hb,hubid=0,netdev=b")
	for _, dir := range []string{near, far} {
		file, err := plugIn(t, dir).File()
		must(t, err)
		defer file.Close()
		process.ExtraFiles = append(process.ExtraFiles, file)
	}
	process.Stderr = t.Output()
	must(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	frame := testFrame(everyone, 2, "through QEMU")
	send(t, plugIn(t, near), frame)
	wantFrame(t, receiver, frame)
}
