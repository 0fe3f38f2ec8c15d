// Package console shows a line to whoever looks at a node, on its screen or serial port.
package console

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Println writes line to every console. /dev/console would reach only the last. A console
// that is absent or stalled is skipped.
func Println(line string) {
	active, _ := os.ReadFile("/sys/class/tty/console/active")
	for name := range strings.FieldsSeq(string(active)) {
		fd, err := unix.Open("/dev/"+name, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		_, _ = unix.Write(fd, []byte(line+"\r\n"))
		_ = unix.Close(fd)
	}
}
