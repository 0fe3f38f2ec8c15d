// Package progress shows what a build is doing: a bar on a terminal, plain lines elsewhere.
package progress

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	barWidth  = 20
	frameTime = 150 * time.Millisecond
	clearLine = "\r\x1b[K"
)

// Display writes progress to one stream. Steps may run side by side.
type Display struct {
	out      io.Writer
	terminal *os.File // nil when out is not one

	mutex   sync.Mutex
	running []*step
	frame   int
}

type step struct {
	name     string
	started  time.Time
	fraction func() float64
}

// New returns a display on out.
func New(out io.Writer) *Display {
	display := &Display{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		display.terminal = file
	}
	return display
}

// Step shows name while work runs.
func (d *Display) Step(name string, work func() error) error {
	return d.Measured(name, nil, work)
}

// Measured is Step for work that can tell which fraction of it is done.
func (d *Display) Measured(name string, fraction func() float64, work func() error) error {
	current := &step{name: name, started: time.Now(), fraction: fraction}
	d.start(current)
	done := make(chan error, 1)
	go func() { done <- work() }()
	ticker := time.NewTicker(frameTime)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			d.finish(current, err)
			return err
		case <-ticker.C:
			d.draw(current)
		}
	}
}

// Begin is Measured for work that goes on elsewhere. Only the first call of end counts.
func (d *Display) Begin(name string, fraction func() float64) (end func(error)) {
	result, shown := make(chan error), make(chan struct{})
	go func() {
		defer close(shown)
		_ = d.Measured(name, fraction, func() error { return <-result })
	}()
	var once sync.Once
	return func(err error) {
		once.Do(func() { result <- err })
		<-shown
	}
}

// Notice tells the user something that they should know.
func (d *Display) Notice(text string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.println("notice: " + text)
}

func (d *Display) start(s *step) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.running = append(d.running, s)
	if d.terminal == nil {
		d.println(s.name + " ...")
	}
}

func (d *Display) finish(s *step, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.running = slices.DeleteFunc(d.running, func(other *step) bool { return other == s })
	if err != nil {
		d.println(s.name + ": stopped")
		return
	}
	d.println(fmt.Sprintf("%s: %.1f s", s.name, time.Since(s.started).Seconds()))
}

func (d *Display) println(line string) {
	if d.terminal != nil {
		line = clearLine + line
	}
	fmt.Fprintln(d.out, line)
}

// draw shows the bar of s, if no older step has the line.
func (d *Display) draw(s *step) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.terminal == nil || d.running[0] != s {
		return
	}
	d.frame++
	var bar string
	if s.fraction != nil {
		bar = strings.Repeat("=", int(min(max(s.fraction(), 0), 1)*barWidth))
	} else {
		bar = strings.Repeat(" ", d.frame%(barWidth-2)) + "==="
	}
	line := fmt.Sprintf("[%-*s] %3.0f s  %s", barWidth, bar, time.Since(s.started).Seconds(), s.name)
	for _, other := range d.running[1:] {
		if other.fraction != nil {
			line += fmt.Sprintf(", %s %.0f%%", other.name, 100*other.fraction())
		}
	}
	// A line that wraps could not be redrawn.
	if width, _, err := term.GetSize(int(d.terminal.Fd())); err == nil && width > 0 && len(line) >= width {
		line = line[:width-1]
	}
	fmt.Fprint(d.out, clearLine+line)
}
