package local

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"sync"
)

const (
	// QEMU sends each Ethernet frame after its length, in four bytes.
	lengthSize = 4
	macSize    = 6
	// maxFrame is the size of QEMU's own buffer.
	maxFrame = 68 << 10
	// queueLength is how many frames wait for a slow machine. Further ones are dropped, as on a real switch.
	queueLength = 1024
)

// withSocketPath names the switch's socket through a descriptor of its folder, since a socket's path may have only 107 bytes.
func withSocketPath(dir string, use func(*net.UnixAddr) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd())})
}

func dialSwitch(dir string) (cable *net.UnixConn, err error) {
	err = withSocketPath(dir, func(address *net.UnixAddr) error {
		cable, err = net.DialUnix("unix", nil, address)
		return err
	})
	return cable, err
}

// runSwitch joins the machines that connect to a socket in dir, until ctx ends. Only this user can open dir.
func runSwitch(ctx context.Context, dir string, started func()) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return withSocketPath(dir, func(address *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		started()
		s := &ethernetSwitch{ports: map[port]bool{}, learned: map[mac]port{}}
		for {
			cable, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return nil
			} else if err != nil {
				return err
			}
			s.plugIn(cable)
		}
	})
}

type (
	mac [macSize]byte
	// port is the queue of the frames for one machine, each with its length before it.
	port chan []byte
)

// ethernetSwitch sends a frame to the port on which it has seen its destination, or else to all others.
type ethernetSwitch struct {
	mutex   sync.Mutex
	ports   map[port]bool
	learned map[mac]port
}

func (s *ethernetSwitch) plugIn(cable net.Conn) {
	queue := make(port, queueLength)
	s.mutex.Lock()
	s.ports[queue] = true
	s.mutex.Unlock()
	go func() {
		for frame := range queue {
			_, _ = cable.Write(frame) // The reader notices a machine that has gone.
		}
	}()
	go func() {
		defer cable.Close()
		defer s.unplug(queue)
		reader := bufio.NewReader(cable)
		for {
			frame, err := readFrame(reader)
			if err != nil {
				return
			}
			s.forward(queue, frame)
		}
	}()
}

func (s *ethernetSwitch) unplug(queue port) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.ports, queue)
	maps.DeleteFunc(s.learned, func(_ mac, at port) bool { return at == queue })
	close(queue)
}

func readFrame(reader *bufio.Reader) ([]byte, error) {
	header, err := reader.Peek(lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header)
	if length > maxFrame {
		return nil, errors.New("the frame is too long")
	}
	frame := make([]byte, lengthSize+length)
	_, err = io.ReadFull(reader, frame)
	return frame, err
}

func (s *ethernetSwitch) forward(from port, frame []byte) {
	addresses := frame[lengthSize:]
	if len(addresses) < 2*macSize {
		return
	}
	destination, source := mac(addresses), mac(addresses[macSize:])
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if isGroup := source[0]&1 == 1; !isGroup {
		s.learned[source] = from
	}
	known, found := s.learned[destination]
	for to := range s.ports {
		if to == from || found && to != known {
			continue
		}
		select {
		case to <- frame:
		default:
		}
	}
}
