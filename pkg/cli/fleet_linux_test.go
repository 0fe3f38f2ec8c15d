package cli_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/cli"
)

func TestOnATerminalOnlyYesGoesAhead(t *testing.T) {
	s := newStage(t)
	s.members["cp-1"].status = memberapi.Status{Name: "cp-1", Phase: memberapi.Waiting}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	s.must(err)
	defer keyboard.Close()
	s.must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	s.must(err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.must(err)
	defer terminal.Close()

	for typed, orders := range map[string]string{"\n": "", "no\n": "", "\x04": "", "yes\n": "found cp-1"} {
		_, err := keyboard.WriteString(typed)
		s.must(err)
		var output bytes.Buffer
		code := cli.Run(t.Context(), []string{"cluster", "found", "cp-1"}, terminal, &output, &output)
		if (code == 0) != (orders != "") || !strings.Contains(output.String(), "Type yes") {
			t.Errorf("after %q it exits with %d:\n%s", typed, code, &output)
		}
		s.wantOrders(orders)
	}
}
