package netboot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/netboot/installs"
)

// Verb is what an operator wants of the rollout.
type Verb string

// The verbs.
const (
	List      Verb = "list"
	Approve   Verb = "approve"
	Reinstall Verb = "reinstall"
	Resume    Verb = "resume"
)

type order struct {
	Verb Verb   `json:"verb"`
	Word string `json:"word,omitempty"`
}

// Outcome has the field that belongs to its verb.
type Outcome struct {
	Status  *installs.Status `json:"status,omitempty"`
	Name    string           `json:"name,omitempty"`
	Excused int              `json:"excused,omitempty"`
	// Unknown says that no machine of the rollout answers to the word.
	Unknown bool `json:"unknown,omitempty"`
	// Stopped says that no server runs. The order holds for the next.
	Stopped bool   `json:"-"`
	Error   string `json:"error,omitempty"`
}

// ErrNeverServed means that a cluster directory has no state of a server.
var ErrNeverServed = problem.New("'imgbuild serve' has not run with this cluster directory", "run this where it has")

func carryOut(fleet *installs.Rollout, o order) (outcome Outcome) {
	var err error
	switch o.Verb {
	case List:
		outcome.Status = new(fleet.Status())
	case Approve:
		outcome.Name, err = fleet.Approve(o.Word)
	case Reinstall:
		outcome.Name, err = o.Word, fleet.Reinstall(o.Word)
	case Resume:
		outcome.Excused, err = fleet.Resume()
	default:
		err = problem.New("the running server is of another release", "start it again")
	}
	outcome.Unknown = errors.Is(err, installs.ErrUnknown)
	if err != nil && !outcome.Unknown {
		outcome.Error = err.Error()
	}
	return outcome
}

func orderRoutes(fleet *installs.Rollout) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o, ok := readJSON[order](w, r); ok {
			writeJSON(w, carryOut(fleet, o))
		}
	})
}

// withSocketPath gives use a short path, as that of a socket may have only about 100 bytes.
func withSocketPath[T any](dir string, use func(path string) (T, error)) (result T, err error) {
	handle, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketFile))
}

// listenForOrders lets in whoever may read the cluster's secrets.
func (s *server) listenForOrders(dir string) (net.Listener, error) {
	path := filepath.Join(dir, socketFile)
	_ = os.Remove(path) // It is that of a server which has ended, as this one holds the state's lock.
	listener, err := withSocketPath(dir, func(path string) (*net.UnixListener, error) { return net.ListenUnix("unix", &net.UnixAddr{Name: path}) })
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false) // The short path leads elsewhere by then.
	return socket{listener, path}, errors.Join(os.Chmod(path, 0o600), s.cluster.HandOver(path))
}

type socket struct {
	net.Listener
	path string
}

func (s socket) Close() error {
	_ = os.Remove(s.path)
	return s.Listener.Close()
}

// Tell gives an order to the server whose cluster's secrets are in dir, or to its state if it is not running.
func Tell(ctx context.Context, dir string, verb Verb, word string) (outcome Outcome, err error) {
	state := filepath.Join(dir, stateFile)
	if _, err := os.Stat(state); err != nil {
		return outcome, ErrNeverServed
	}
	conn, err := withSocketPath(dir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	if err == nil {
		outcome, err = ask(ctx, conn, order{verb, word})
	} else {
		var fleet *installs.Rollout
		if fleet, err = installs.Open(state, installs.Limits{MaxFailures: math.MaxInt}, func(string) {}); err == nil {
			outcome = carryOut(fleet, order{verb, word})
			outcome.Stopped, err = true, fleet.Close()
		}
	}
	if err == nil && outcome.Error != "" {
		err = errors.New(outcome.Error)
	}
	return outcome, err
}

func ask(ctx context.Context, conn net.Conn, o order) (outcome Outcome, err error) {
	defer conn.Close()
	body, _ := json.Marshal(o) // It cannot fail.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://serve/", bytes.NewReader(body))
	if err != nil {
		return outcome, err
	}
	client := http.Client{Timeout: requestTimeout,
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}}
	response, err := client.Do(request)
	if err != nil {
		return outcome, fmt.Errorf("'imgbuild serve' does not answer: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&outcome)
	return outcome, err
}
