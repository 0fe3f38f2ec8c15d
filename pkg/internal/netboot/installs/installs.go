// Package installs decides what each machine of a fleet does when it boots from the network, and
// remembers how far each has come. It knows no protocol and no cluster: it is told what happens.
package installs

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

// Stage is how far a machine has come.
type Stage string

// The stages.
const (
	Expected   Stage = "expected"
	Seen       Stage = "seen"
	Booting    Stage = "booting"
	Waiting    Stage = "waiting"
	Installing Stage = "installing"
	Joining    Stage = "joining"
	Ready      Stage = "Ready"
	// NotReady is a machine that has been Ready.
	NotReady Stage = "NotReady"
	Failed   Stage = "failed"
)

// Stages lists the stages in order.
var Stages = []Stage{Expected, Seen, Booting, Waiting, Installing, Joining, Ready, NotReady, Failed}

// Limits pace the workers. Control planes never wait for them.
type Limits struct {
	// Concurrency is how many install at one time.
	Concurrency int
	// Wave is how many start before all of those must be Ready or have failed.
	Wave int
	// MaxFailures pauses the rollout.
	MaxFailures int
	// Timeout is how long a machine may stay in a stage that should end by itself.
	Timeout time.Duration
}

// Entry is a row of the inventory, and what follows from it.
type Entry struct {
	inventory.Machine
	// Install is the zero value for a machine that runs live.
	Install nodeconfig.Install `json:"install,omitzero"`
	// NeedsApproval is for a config that is worth more than a worker's name.
	NeedsApproval bool `json:"needsApproval,omitempty"`
	// Blocker is why it cannot be served, if so.
	Blocker string `json:"hindrance,omitempty"`
}

func (e Entry) diskless() bool { return e.Install.To == "" }

// record is what is stored of a listed machine.
type record struct {
	Stage   Stage     `json:"stage"`
	Since   time.Time `json:"since"`
	Message string    `json:"message,omitempty"`
	Address string    `json:"address,omitempty"`
	Model   string    `json:"model,omitempty"`

	// Installed sends it to its disk. Installation is empty for a system that came another way.
	Installed    bool   `json:"installed,omitempty"`
	Installation string `json:"installation,omitempty"`
	// Replace is the operator's order to install it again.
	Replace bool `json:"replace,omitempty"`
	// Live says that its last order was to run live, and Proven that it has been Ready.
	Live   bool `json:"live,omitempty"`
	Proven bool `json:"proven,omitempty"`
	Tries  int  `json:"tries,omitempty"`
	Wave   int  `json:"wave,omitempty"`
	// Blamed counts towards a pause.
	Blamed bool `json:"blamed,omitempty"`
	// Approved is the fingerprint that the operator has confirmed.
	Approved string `json:"approved,omitempty"`
	// Ticket is a digest of the one that its reports must show.
	Ticket string `json:"ticket,omitempty"`
	// Tokens are the IDs of those that were made for it, which are no secret.
	Tokens []string `json:"tokens,omitempty"`
	// FormerBoot is the boot ID that its Node had when it got its order.
	FormerBoot string `json:"formerBoot,omitempty"`

	heard, granted time.Time
	// claimants are the keys that wait for approval, by fingerprint.
	claimants map[string]claimant
	// sealed is the last order, for as long as its answer may have been lost.
	sealedFor string
	sealed    []byte
}

type claimant struct {
	address string
	heard   time.Time
}

// Rollout is safe for concurrent use.
type Rollout struct {
	store  *store
	limits Limits
	say    func(string)
	now    func() time.Time

	mutex           sync.Mutex
	entries         map[string]Entry
	byMAC, bySerial map[string]string
	records         map[string]*record
	unknownMachines map[string]*unknownMachine
	// nodes is nil while the API does not answer, and apiError then says why.
	nodes    map[string]Node
	apiError string
	// inventoryError is why the last good inventory is still in use.
	inventoryError string
	wave           int
	tally          tally
	dirty          changes
}

// Open reads the state in the file at path, which it makes if need be and locks. say is told each change.
func Open(path string, limits Limits, say func(string)) (*Rollout, error) {
	r := &Rollout{limits: limits, say: say, now: time.Now, apiError: "it has not been asked yet", wave: 1,
		records: map[string]*record{}, unknownMachines: map[string]*unknownMachine{}}
	var entries []Entry
	var err error
	if r.store, err = openStore(path); err != nil {
		return nil, err
	}
	if entries, err = r.store.load(r.records, r.unknownMachines); err != nil {
		_ = r.store.db.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, rec := range r.records {
		r.wave, rec.heard = max(r.wave, rec.Wave), r.now()
	}
	r.index(entries)
	return r, nil
}

// Entries returns the last good inventory, or nil if there has been none.
func (r *Rollout) Entries() []Entry {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Collect(maps.Values(r.entries))
}

// SetInventory takes a good inventory. A machine whose row has changed may try again. The
// record of a row that is gone stays, so that no slip in the file leads to a new installation.
func (r *Rollout) SetInventory(entries []Entry) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, entry := range entries {
		if rec := r.records[entry.Name]; rec != nil && rec.Tries > 0 && fmt.Sprint(entry) != fmt.Sprint(r.entries[entry.Name]) {
			rec.Tries = 1
			r.touch(entry.Name)
		}
	}
	r.index(entries)
	r.inventoryError, r.dirty.entries = "", append([]Entry{}, entries...)
	for mac, s := range r.unknownMachines {
		if _, listed := r.match(clusterspec.Hardware{MACs: []string{mac}, Serial: s.Serial}); listed {
			r.forgetUnknown(mac)
		}
	}
}

// KeepInventory records why a new inventory is not taken.
func (r *Rollout) KeepInventory(cause error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.inventoryError = plain(cause.Error())
}

func (r *Rollout) index(entries []Entry) {
	r.entries, r.byMAC, r.bySerial, r.tally = map[string]Entry{}, map[string]string{}, map[string]string{}, tally{}
	for _, entry := range entries {
		r.entries[entry.Name], r.byMAC[entry.MAC], r.bySerial[strings.ToLower(entry.Serial)] = entry, entry.Name, entry.Name
		if r.records[entry.Name] == nil {
			r.records[entry.Name] = &record{Stage: Expected, Since: r.now()}
		}
	}
	delete(r.byMAC, "")
	delete(r.bySerial, "")
}

// match goes by MAC first, as the cluster does.
func (r *Rollout) match(hardware clusterspec.Hardware) (Entry, bool) {
	for _, mac := range hardware.MACs {
		if name, found := r.byMAC[mac]; found {
			return r.entries[name], true
		}
	}
	entry, found := r.entries[r.bySerial[strings.ToLower(hardware.Serial)]]
	return entry, found
}

// set moves a machine to a stage.
func (r *Rollout) set(name string, stage Stage, message string) {
	rec := r.records[name]
	message = plain(message)
	if rec.Stage == stage && rec.Message == message {
		return
	}
	if rec.Stage != stage {
		rec.Since = r.now()
	}
	rec.Stage, rec.Message = stage, message
	r.touch(name)
	r.say(strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", name, stage, message), ": "))
}

func (r *Rollout) fail(name, message string) {
	rec := r.records[name]
	rec.Blamed = rec.Wave > 0 && !rec.Proven
	r.touch(name)
	r.set(name, Failed, message)
}

// plain keeps a machine's text from steering a terminal, and bounds it.
func plain(text string) string { return terminal.Short(text, 1000) }
