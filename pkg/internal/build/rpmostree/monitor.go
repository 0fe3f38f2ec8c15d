package rpmostree

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"imgbuild/pkg/internal/progress"
)

// event is a record of osbuild's JSONSeqMonitor. A context is given in full only the first time.
type event struct {
	Message string
	Context struct {
		ID, Origin string
		Pipeline   struct {
			Name  string
			Stage struct{ Name string }
		}
	}
	Progress struct{ Progress struct{ Done, Total int64 } }
	Result   *struct {
		Name, Output string
		Success      bool
	}
	Metadata json.RawMessage
}

type place struct{ origin, pipeline string }

// monitor shows each pipeline as a step.
type monitor struct {
	display  *progress.Display
	contexts map[string]place

	pipeline    string
	end         func(error)
	done, total atomic.Int64
	// log is what the present stage has said.
	log, failure, commit string
}

func (m *monitor) read(stream io.Reader) {
	m.end = func(error) {}
	for records := bufio.NewReader(stream); ; {
		record, err := records.ReadBytes('\n')
		var e event
		if json.Unmarshal(bytes.TrimLeft(record, "\x1e"), &e) == nil {
			m.take(e)
		}
		if err != nil {
			m.end(errStopped)
			return
		}
	}
}

var errStopped = errors.New("stopped")

func (m *monitor) take(e event) {
	if e.Context.Origin != "" {
		m.contexts[e.Context.ID] = place{e.Context.Origin, e.Context.Pipeline.Name}
	}
	at := m.contexts[e.Context.ID]
	if at.pipeline != "" && at.pipeline != m.pipeline {
		m.end(nil)
		m.pipeline, m.log = at.pipeline, ""
		m.end = m.display.Begin("osbuild: "+at.pipeline, func() float64 { return float64(m.done.Load()) / float64(max(m.total.Load(), 1)) })
	}
	m.done.Store(e.Progress.Progress.Done)
	m.total.Store(e.Progress.Progress.Total)
	switch {
	case e.Result != nil && !e.Result.Success:
		m.failure = cmp.Or(m.failure,
			fmt.Sprintf("osbuild's stage %s has failed, in the pipeline %s:\n%s", e.Result.Name, at.pipeline, tail(cmp.Or(e.Result.Output, m.log))))
		m.end(errStopped)
	case e.Result != nil:
		var found struct {
			Compose struct {
				Commit string `json:"ostree-commit"`
			}
		}
		_ = json.Unmarshal(e.Metadata, &found) // Other stages have other shapes.
		m.log, m.commit = "", cmp.Or(found.Compose.Commit, m.commit)
	case at.origin != "osbuild.monitor":
		m.log += e.Message
		m.log = m.log[max(0, len(m.log)-64<<10):]
	case strings.HasPrefix(e.Message, "Finished pipeline"):
		m.end(nil)
	}
}

func tail(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	var text strings.Builder
	for _, line := range lines[max(0, len(lines)-shownLines):] {
		fmt.Fprintf(&text, "  %.400s\n", line)
	}
	return strings.TrimRight(text.String(), " \n")
}
