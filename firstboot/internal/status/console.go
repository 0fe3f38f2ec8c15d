package status

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"imgbuild/internal/sys/fileio"
)

const (
	queueLength  = 64
	writeTimeout = 5 * time.Second
)

// console writes to every kernel console; /dev/console is only the last of them. Each has
// its own queue, since a serial line under flow control can stall for ever.
type console struct {
	queues  []chan string
	writers sync.WaitGroup
}

func openConsole(root string) *console {
	var devices []string
	for name := range strings.FieldsSeq(fileio.Text(root, "sys/class/tty/console/active")) {
		if device := filepath.Join(root, "dev", name); fileio.Exists(device) {
			devices = append(devices, device)
		}
	}
	if len(devices) == 0 {
		devices = []string{filepath.Join(root, "dev/console")}
	}
	c := &console{}
	for _, device := range devices {
		queue := make(chan string, queueLength)
		c.queues = append(c.queues, queue)
		c.writers.Go(func() {
			for line := range queue {
				writeLine(device, line)
			}
		})
	}
	return c
}

func (c *console) print(line string) {
	for _, queue := range c.queues {
		select {
		case queue <- line:
		default: // This console is stuck. The journal has the line.
		}
	}
}

func (c *console) close() {
	for _, queue := range c.queues {
		close(queue)
	}
	done := make(chan struct{})
	go func() {
		c.writers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}

// writeLine opens the device anew, because getty hangs up on those who hold it open, and
// may do so between the open and the write.
func writeLine(device, line string) {
	for range 2 {
		file, err := os.OpenFile(device, os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return
		}
		_ = file.SetWriteDeadline(time.Now().Add(writeTimeout))
		written, _ := file.WriteString(line + "\r\n") // At a login prompt the terminal is raw.
		_ = file.Close()
		if written > 0 {
			return
		}
	}
}
