// Package source watches every place where a bootstrap credential can turn up.
package source

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/api/joinfile"
)

// Kind is a kind of source. Of two that are there together, the earlier is tried first.
type Kind int

// The kinds.
const (
	Volume Kind = iota
	File
	URL
)

// Offer is what one file or URL holds. Offers are never changed, only replaced.
type Offer struct {
	Kind Kind
	// Source names the place for people, and holds no secret.
	Source string
	// Credential is nil on a stick that has only a node.toml.
	Credential *joinfile.Credential
	Profile    *state.Profile
	// refetch asks a URL's watcher for a newer credential.
	refetch chan struct{}
}

// Refused has the source look again, since a server may mint a token for each request.
func (o *Offer) Refused() {
	select {
	case o.refetch <- struct{}{}:
	default:
	}
}

// scanInterval is the time between two looks at files and block devices.
const scanInterval = time.Second

// Options say what to watch beside removable volumes.
type Options struct {
	Root string
	// Run runs a program and returns its standard output.
	Run   func(ctx context.Context, program string, args ...string) (string, error)
	Files []string
	URLs  []string
	// Pinned allows a URL that is not verified HTTPS, since the pin checks what it serves.
	Pinned bool
	// Joined keeps quiet about all but node.toml: a USB disk need not hold a credential then.
	Joined bool
	// Notice is told what is amiss with a source, and nil when that is over.
	Notice func(source string, err error)
}

// Watcher holds what the sources offer now.
type Watcher struct {
	options Options
	stop    context.CancelFunc
	workers sync.WaitGroup
	scanned chan struct{}

	mutex  sync.Mutex
	offers map[string]*Offer
	// noticed holds each source that has been seen, with its fault or nil.
	noticed map[string]error
}

// Watch starts on all sources at once.
func Watch(ctx context.Context, options Options) *Watcher {
	ctx, stop := context.WithCancel(ctx)
	w := &Watcher{options: options, stop: stop, scanned: make(chan struct{}), offers: map[string]*Offer{}, noticed: map[string]error{}}
	for _, file := range options.Files {
		w.readFile(file)
		w.workers.Go(func() { w.watchFile(ctx, file) })
	}
	w.workers.Go(func() { w.watchVolumes(ctx) })
	for index, address := range options.URLs {
		w.workers.Go(func() { w.watchURL(ctx, index, address) })
	}
	return w
}

// Close stops watching, forgets the credentials and withdraws the notices.
func (w *Watcher) Close() {
	w.stop()
	w.workers.Wait()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for source := range w.noticed {
		w.options.Notice(source, nil)
	}
	clear(w.offers)
}

// Scanned is closed once the files and volumes that were there at the start have been read.
func (w *Watcher) Scanned() <-chan struct{} { return w.scanned }

// Offers returns the current offers, in the order to try them.
func (w *Watcher) Offers() []*Offer {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.SortedFunc(maps.Values(w.offers), func(a, b *Offer) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Source, b.Source))
	})
}

// HasFaultyProfile reports whether a volume holds a node.toml that cannot be used.
func (w *Watcher) HasFaultyProfile() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for source, fault := range w.noticed {
		if _, file, _ := strings.Cut(source, ":"); fault != nil && profileName.MatchString(path.Base(file)) {
			return true
		}
	}
	return false
}

// FirstFault returns one source that is of no use, if there is any. A volume that holds no credential
// may be anybody's disk, and does not count.
func (w *Watcher) FirstFault() (source string, fault error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, source := range slices.Sorted(maps.Keys(w.noticed)) {
		if fault := w.noticed[source]; fault != nil && !errors.Is(fault, errNothingFound) {
			return source, fault
		}
	}
	return "", nil
}

// publish records what source holds: an offer, a fault, or with neither nothing at all.
func (w *Watcher) publish(source string, offer *Offer, fault error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if offer != nil {
		offer.Source = source
		if reflect.DeepEqual(offer, w.offers[source]) {
			return
		}
		w.offers[source] = offer
	} else {
		delete(w.offers, source)
	}
	// A notice about a URL's last token holds until the next one has been tried.
	if offer == nil || offer.Kind != URL {
		w.options.Notice(source, fault)
	}
	w.noticed[source] = fault
}
