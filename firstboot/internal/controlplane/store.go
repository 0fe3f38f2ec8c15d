package controlplane

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/fileio"
)

// facts are what the member port reads.
type facts struct {
	name   string
	spec   spec
	record record
	// bootstrapping is said to peers before it is decided for good.
	bootstrapping bool
	message       string
	// lastSpec is the digest of the last Spec that was dealt with, and specProblem why not all of it is in force.
	lastSpec, specProblem string
	keyring               clusterkeys.Keyring
	// keysInForce says that the pods have come up since the keys last changed.
	keysInForce bool
}

// store has the facts, on disk and in the status. The loop reads them directly and changes them
// only in update. Other goroutines call observe.
type store struct {
	root   string
	report *status.Reporter
	// cameUp is closed when the control plane first serves.
	cameUp chan struct{}

	mutex sync.Mutex
	facts
}

func openStore(options Options) (*store, error) {
	s := &store{root: options.Root, report: options.Report, cameUp: make(chan struct{}), facts: facts{name: options.Name}}
	var err error
	if s.record, err = loadRecord(s.path(recordPath), dataUnder(s.root)); err != nil {
		return nil, err
	}
	if err := s.loadKeyring(); err != nil {
		return nil, err
	}
	whole, encoded, err := readSpec(s.root)
	if err != nil {
		return nil, err
	}
	return s, s.storeSpec(whole, encoded)
}

func (s *store) path(name string) string { return filepath.Join(s.root, name) }

func (s *store) update(change func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change()
}

func (s *store) observe() facts {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.facts
}

// save makes a change durable before anything acts on it.
func (s *store) save(change func(*record)) error {
	next := s.record
	change(&next)
	if err := next.store(s.path(recordPath)); err != nil {
		return err
	}
	s.update(func() { s.record = next })
	return nil
}

// moveOn is save for a change that ends the step.
func (s *store) moveOn(change func(*record)) error {
	return cmp.Or(s.save(change), errAgain)
}

// storeSpec puts a Spec in force. encoded, if there is one, keeps the fields of a later release.
func (s *store) storeSpec(whole clusterspec.Spec, encoded []byte) error {
	next, err := newSpec(whole)
	if err == nil && encoded == nil {
		encoded, err = whole.Encode()
	}
	if err == nil {
		_, err = fileio.Keep(s.path(clusterspec.CurrentPath), encoded, 0o600)
	}
	if err == nil {
		s.update(func() { s.spec = next })
	}
	return err
}

func (s *store) setSpecResult(digest, problem string) {
	s.update(func() { s.lastSpec, s.specProblem = digest, problem })
}

func (s *store) isUp() bool {
	select {
	case <-s.cameUp:
		return true
	default:
		return false
	}
}

// setStatus has the status line until the control plane has come up. Then the Node's state takes
// the line, and this becomes a notice. With a nil message all is well.
func (s *store) setStatus(state status.State, message error) {
	var text string
	if message != nil {
		text = message.Error()
	}
	s.update(func() { s.message = text })
	if s.isUp() || message == nil {
		s.report.Notice("control plane", message)
	} else {
		s.report.SetProblem(state, fmt.Errorf("%s: %w", s.name, message))
	}
}

// say shows what the machine is doing.
func (s *store) say(activity string) { s.setStatus(status.Joining, errors.New(activity)) }

func (f facts) awaitsSettings() bool { return f.record.Good == nil && f.specProblem != "" }

// listedHosts returns the addresses of the other control planes in the inventory.
func (f facts) listedHosts() []string {
	var hosts []string
	for _, row := range f.spec.Inventory {
		if row.Name != f.name && f.spec.several() {
			hosts = append(hosts, row.Address.Addr().String())
		}
	}
	return hosts
}

// allHosts adds the endpoint, which leads to the cluster when the inventory is out of date.
func (f facts) allHosts() []string { return append(f.listedHosts(), f.spec.EndpointHost()) }
func (f facts) phase() memberapi.Phase {
	switch f.record.Step {
	case stepBootstrapping, stepRestoring, stepRestored:
		return memberapi.Founding
	case stepJoining:
		return memberapi.Joining
	case stepMember:
		return memberapi.Member
	case stepStopped:
		return memberapi.Stopped
	case stepRemoved:
		return memberapi.Removed
	}
	if f.bootstrapping {
		return memberapi.Founding
	}
	return memberapi.Waiting
}
