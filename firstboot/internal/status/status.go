// Package status tells people what the agent is doing: on the consoles, in the journal, to
// systemd, and in a file for the status command.
package status

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/terminal"
)

// Path is the status file. It lasts for one boot and holds no secret.
const Path = "/run/imgbuild/status.json"

const version = 1

// State is a stage in a node's life.
type State string

// The states.
const (
	Starting State = "Starting" // preparing the node
	Waiting  State = "Waiting"  // for a credential that works
	Joining  State = "Joining"  // the kubelet asks for its certificate, or the control plane comes up
	Joined   State = "Joined"   // it has a certificate, and the Node is not Ready
	Ready    State = "Ready"
	Failed   State = "Failed" // a step has failed, and will be tried again
)

// Status is the content of the status file.
type Status struct {
	Version int       `json:"version"`
	State   State     `json:"state"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	Name    string    `json:"name,omitempty"`
	Server  string    `json:"server,omitempty"`
	// Diagnosis is the first broken link of a node that is not Ready, or a full disk.
	Diagnosis diagnosis.Diagnosis `json:"diagnosis,omitzero"`
	// Notices say what is amiss beside the state, such as why a source is of no use.
	Notices map[string]string `json:"notices,omitempty"`

	// remedy is the end of Message, if SetProblem has set it.
	remedy string
}

// Err returns the message as an error, with its remedy apart.
func (s Status) Err() error {
	if cause, found := strings.CutSuffix(s.Message, ": "+s.remedy); found {
		return problem.New(cause, s.remedy)
	}
	return errors.New(s.Message)
}

// Line is the state in one line.
func (s Status) Line() string { return string(s.State) + ": " + s.Message }

// String is the state, the diagnosis, and then a line for each notice.
func (s Status) String() string {
	text := s.Line()
	if s.Diagnosis.Found() {
		text += "\n  problem: " + s.Diagnosis.String()
	}
	for _, subject := range slices.Sorted(maps.Keys(s.Notices)) {
		text += "\n  " + subject + ": " + s.Notices[subject]
	}
	return text
}

// Read returns the status that the agent last wrote under root.
func Read(root string) (status Status, err error) {
	err = jsonfile.Read(filepath.Join(root, Path), &status)
	if errors.Is(err, fs.ErrNotExist) {
		err = problem.New("the agent has not run since boot", "see 'systemctl status imgbuild-firstboot'")
	} else if errors.Is(err, jsonfile.ErrDamaged) || err == nil && status.Version != version {
		err = problem.Errorf("%s is not a status of format version %d", Path, version).WithRemedy("run 'systemctl restart imgbuild-firstboot'")
	}
	return status, err
}

// Reporter publishes each change once. It is safe for concurrent use.
type Reporter struct {
	root    string
	log     io.Writer
	console *console

	mutex  sync.Mutex
	status Status
}

// NewReporter tells systemd that the agent is up, so that boot does not wait for a join.
func NewReporter(root string, log io.Writer) *Reporter {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // It fails only when systemd is not listening.
	return &Reporter{root: root, log: log, console: openConsole(root), status: Status{Version: version, Notices: map[string]string{}}}
}

// Close gives the consoles a moment to show what is queued.
func (r *Reporter) Close() { r.console.close() }

// Set changes the state.
func (r *Reporter) Set(state State, format string, args ...any) {
	r.SetProblem(state, fmt.Errorf(format, args...))
}

// SetProblem changes the state to one that err explains.
func (r *Reporter) SetProblem(state State, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	message := OneLine(err.Error())
	if state == r.status.State && message == r.status.Message {
		return
	}
	r.status.State, r.status.Message, r.status.Since = state, message, time.Now().UTC().Truncate(time.Second)
	r.status.remedy = problem.Of(err).Remedy
	if state == Ready && !r.status.Diagnosis.OutlastsReady() {
		r.status.Diagnosis = diagnosis.Diagnosis{}
	}
	r.save()
	_, _ = daemon.SdNotify(false, "STATUS="+r.status.Line())
	r.print(r.status.Line())
}

// Diagnose records why the node is not Ready, and reports whether that is news. It comes too late
// for a node that is Ready by now, unless it is a fault that such a node can have.
func (r *Reporter) Diagnose(found diagnosis.Diagnosis) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	found.Cause, found.Remedy = OneLine(found.Cause), OneLine(found.Remedy)
	if found == r.status.Diagnosis || r.status.State == Ready && found.Found() && !found.OutlastsReady() {
		return false
	}
	r.status.Diagnosis = found
	r.save()
	if found.Found() {
		r.print("Problem: " + found.String())
	}
	return found.Found()
}

// Current returns a copy of the status.
func (r *Reporter) Current() Status {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	current := r.status
	current.Notices = maps.Clone(current.Notices)
	return current
}

// Identify records the node's name and API server, as far as they are known.
func (r *Reporter) Identify(name, server string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.status.Name, r.status.Server = name, server
	r.save()
}

// Notice records what is amiss with subject, or with a nil err that nothing is.
func (r *Reporter) Notice(subject string, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	subject, text := OneLine(subject), ""
	if err != nil {
		text = OneLine(err.Error())
	}
	if r.status.Notices[subject] == text {
		return
	}
	delete(r.status.Notices, subject)
	if text != "" {
		r.status.Notices[subject] = text
		defer r.print("Notice: " + subject + ": " + text)
	}
	r.save()
}

// Say shows a step that changes no state.
func (r *Reporter) Say(line string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.print(OneLine(line))
}

func (r *Reporter) print(line string) {
	fmt.Fprintln(r.log, "imgbuild: "+line)
	r.console.print("imgbuild: " + line)
}

func (r *Reporter) save() {
	if r.status.State == "" {
		return
	}
	if err := fileio.KeepJSON(filepath.Join(r.root, Path), r.status, 0o644); err != nil {
		fmt.Fprintln(r.log, "imgbuild: cannot record the status:", err)
	}
}

// OneLine keeps text from a stick or a server from steering or flooding a terminal.
func OneLine(text string) string {
	return terminal.Short(text, 700)
}

// NoticeUnlessDone is Notice, but keeps quiet about work that the end of ctx has cut short.
func (r *Reporter) NoticeUnlessDone(ctx context.Context, subject string, err error) {
	if ctx.Err() == nil {
		r.Notice(subject, err)
	}
}
