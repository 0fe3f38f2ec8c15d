package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"imgbuild/pkg/internal/vm"
)

type domain struct {
	vm.Machine
	handle golibvirt.Domain
	state  golibvirt.DomainState
}

// briefPauses are libvirt's own, which it ends by itself.
var briefPauses = []golibvirt.DomainPausedReason{
	golibvirt.DomainPausedMigration, golibvirt.DomainPausedSave, golibvirt.DomainPausedDump, golibvirt.DomainPausedShuttingDown,
	golibvirt.DomainPausedSnapshot, golibvirt.DomainPausedStartingUp, golibvirt.DomainPausedPostcopy,
}

// domains returns the owner's domains.
func (h *Host) domains() (owned []domain, err error) {
	all, _, err := h.daemon.ConnectListAllDomains(1, 0)
	if err != nil {
		return nil, err
	}
	picker := vm.Picker{Owner: h.owner}
	for _, handle := range all {
		description, err := h.description(handle, golibvirt.DomainAffectCurrent)
		if err != nil {
			return nil, err
		}
		m, found := picker.Add(vm.VM{Name: handle.Name, Description: description, UUID: uuid.UUID(handle.UUID).String()})
		if !found {
			continue
		}
		state, reason, err := h.daemon.DomainGetState(handle, 0)
		if unlessSo(err) != nil {
			return nil, err
		}
		d := domain{m, handle, golibvirt.DomainState(state)}
		switch d.state {
		case golibvirt.DomainRunning, golibvirt.DomainBlocked, golibvirt.DomainShutdown:
			d.Running = true
		case golibvirt.DomainPaused:
			d.Running = slices.Contains(briefPauses, golibvirt.DomainPausedReason(reason))
		}
		owned = append(owned, d)
	}
	if err := picker.Err(); err != nil {
		return nil, err
	}
	return owned, nil
}

// Machines returns the owner's machines.
func (h *Host) Machines(context.Context) (machines []vm.Machine, err error) {
	domains, err := h.domains()
	for _, d := range domains {
		// Something else has started it, such as its host's boot, and that may have been a moment ago.
		if d.Running && d.Started.IsZero() {
			d.Started = time.Now()
		}
		machines = append(machines, d.Machine)
	}
	return machines, err
}

func (h *Host) eachNamed(name string, do func(domain) error) error {
	domains, err := h.domains()
	for _, d := range domains {
		if d.Name == name {
			err = errors.Join(err, do(d))
		}
	}
	return err
}

// Adopt completes the tags: with the domain's UUID, so that later clones are told from it, and with the time since
// which the domain is known to run.
func (h *Host) Adopt(context.Context) error {
	domains, err := h.domains()
	for _, d := range domains {
		if d.UUID == "" {
			err = errors.Join(err, h.retag(d, time.Time{}, golibvirt.DomainAffectConfig))
		}
		if d.Running && (d.UUID == "" || d.Started.IsZero()) {
			err = errors.Join(err, h.markStarted(d))
		}
	}
	return err
}

// MarkJoined notes in a machine's tag that it is no longer new.
func (h *Host) MarkJoined(_ context.Context, name string) error {
	return h.eachNamed(name, func(d domain) error {
		d.New = false
		if err := h.retag(d, time.Time{}, golibvirt.DomainAffectConfig); err != nil || d.state == golibvirt.DomainShutoff {
			return err
		}
		return h.retag(d, d.Started, golibvirt.DomainAffectLive)
	})
}

// markStarted notes the time, as libvirt does not. It changes only the running domain, so the next start is without it.
func (h *Host) markStarted(d domain) error { return h.retag(d, time.Now(), golibvirt.DomainAffectLive) }

func (h *Host) retag(d domain, started time.Time, which golibvirt.DomainModificationImpact) error {
	old, err := h.description(d.handle, which)
	if err != nil {
		return err
	}
	d.UUID, d.Started = uuid.UUID(d.handle.UUID).String(), started
	text := golibvirt.OptString{h.owner.Retag(old, d.Machine)}
	return unlessSo(h.daemon.DomainSetMetadata(d.handle, int32(golibvirt.DomainMetadataDescription), text, nil, nil, which))
}

func (h *Host) description(handle golibvirt.Domain, which golibvirt.DomainModificationImpact) (string, error) {
	text, err := h.daemon.DomainGetMetadata(handle, int32(golibvirt.DomainMetadataDescription), nil, which)
	if is(err, golibvirt.ErrNoDomainMetadata) {
		return "", nil
	}
	return text, unlessSo(err)
}
