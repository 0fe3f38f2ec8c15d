package status

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
)

func TestEachChangeIsOneLineOnEveryConsole(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write("sys/class/tty/console/active", "tty0 ttyS0\n")
	m.Write("dev/tty0", "")
	m.Write("dev/ttyS0", "")
	r := NewReporter(m.Root, io.Discard)
	defer r.Close()
	for range 2 {
		r.Set(Waiting, "for %s", "a stick")
		r.Notice("stick", errors.New("two\n  lines \x1b[2J"))
		r.Notice("fine", nil)
	}
	if got, err := Read(m.Root); err != nil || got.String() != "Waiting: for a stick\n  stick: two lines [2J" {
		t.Errorf("got %q, %v", got, err)
	}
	r.Notice("stick", nil)
	r.Set(Ready, "n1")
	const want = "imgbuild: Waiting: for a stick\r\nimgbuild: Notice: stick: two lines [2J\r\nimgbuild: Ready: n1\r\n"
	nodetest.Eventually(t, "three lines on both", func() bool { return m.Read("dev/tty0") == want && m.Read("dev/ttyS0") == want })
	if got, err := Read(m.Root); err != nil || got.String() != "Ready: n1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStalledConsoleHoldsUpNothing(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write("sys/class/tty/console/active", "ttyS0 tty0\n")
	m.Write("dev/tty0", "")
	testneed.Must(t, syscall.Mkfifo(m.Path("dev/ttyS0"), 0o600))
	neverRead, err := os.OpenFile(m.Path("dev/ttyS0"), os.O_RDWR, 0)
	testneed.Must(t, err)
	c := openConsole(m.Root)
	defer c.close()
	defer neverRead.Close()
	line := strings.Repeat("x", 4000)
	for count := 1; count <= 2*queueLength; count++ {
		c.print(line)
		nodetest.Eventually(t, "the line on the screen", func() bool { return len(m.Read("dev/tty0")) == count*(len(line)+2) })
	}
}

func TestSystemdHearsReadyFirst(t *testing.T) {
	m := nodetest.NewMachine(t)
	t.Chdir(m.Root) // A socket's path must be short.
	socket, err := net.ListenPacket("unixgram", "notify")
	testneed.Must(t, err)
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", "notify")
	r := NewReporter(m.Root, io.Discard)
	defer r.Close()
	r.Set(Waiting, "for a stick")
	for _, want := range []string{"READY=1", "STATUS=Waiting: for a stick"} {
		buffer := make([]byte, 100)
		if n, _, err := socket.ReadFrom(buffer); err != nil || string(buffer[:n]) != want {
			t.Errorf("got %q, %v; want %s", buffer[:n], err, want)
		}
	}
}
