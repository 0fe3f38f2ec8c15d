package initrd

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/terminal"
)

// say writes a line to the journal and to every console; /dev/console is only the last of
// them. A console that is absent or stalled is skipped.
func say(format string, args ...any) {
	// Part of it may be a server's text, which must not steer the terminal.
	line := terminal.Line(fmt.Sprintf(format, args...))
	fmt.Println(line)
	for name := range strings.FieldsSeq(fileio.Text("/sys/class/tty/console/active")) {
		fd, err := unix.Open("/dev/"+name, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		_, _ = unix.Write(fd, []byte("imgbuild: "+line+"\r\n"))
		_ = unix.Close(fd)
	}
}
