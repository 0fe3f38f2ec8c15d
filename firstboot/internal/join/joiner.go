// Package join gets a worker's kubelet its certificate. It watches the sources for credentials,
// tries each on its cluster, and hands the first that works to the kubelet.
package join

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Host is what a Joiner needs of the machine other than files.
type Host interface {
	Run(ctx context.Context, program string, args ...string) (string, error)
	Guestinfo(key string) (string, error)
}

// Joiner is for the agent's loop only.
type Joiner struct {
	Node    *identity.Node
	Host    Host
	Kubelet *manager.Manager
	Board   *diagnose.Board

	search   search
	founding foundingCheck
	// rejected is the certificate that Seek is replacing, if there is one.
	rejected *kubelet.Identity
	// erased says that the bootstrap credential is off the machine.
	erased bool
	// nameOpen says that the name of a revoked node is open again.
	nameOpen bool
	// networkFrom is the node.toml whose network the machine has. networkStale says that
	// the system has yet to read the files.
	networkFrom  *source.Offer
	networkStale bool
	// endpointsTried is when FollowEndpoint last asked.
	endpointsTried time.Time
}

// Seek is a step of a node that needs a certificate, for the reason given. rejected is the one
// that it has and cannot use, or nil.
func (j *Joiner) Seek(ctx context.Context, reason string, rejected *kubelet.Identity) error {
	j.rejected, j.erased = rejected, false
	if rejected == nil {
		j.founding = foundingCheck{}
	}
	j.Watch(ctx, true)
	j.takeStickNetwork(ctx)
	if j.Attempting() {
		return j.await(ctx)
	}
	if found := j.findCandidate(ctx, false); found != nil {
		return j.begin(ctx, found)
	}
	report, name := j.Node.Report, j.Node.State.Name
	switch refusal := j.firstRefusal(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case refusal != nil:
		report.Set(status.Waiting, "%v", refusal)
	case j.search.heldBack && j.ownEndpoint() != "":
		report.Set(status.Waiting, "%s was given a faulty node.toml: plug in a corrected one, or reboot without it", name)
	case j.search.progress[j.search.ownKeys] != nil:
		report.Set(status.Waiting, "%s %s: it waits for its control plane at %s", name, reason, j.ownEndpoint())
	default:
		report.Set(status.Waiting, "%s %s: plug in a stick with a bootstrap kubeconfig or a join command, or serve one at a join URL", name, reason)
	}
	return nil
}

// SeekReadmission is a step of a revoked worker. It comes back by enrolment. If the controller does not
// know its device key or is out of reach, mayReturn says that it can come back with the certificate that it has.
func (j *Joiner) SeekReadmission(ctx context.Context, revoked kubelet.Identity, nameOpen bool) (mayReturn bool, err error) {
	j.Watch(ctx, true)
	if nameOpen && !j.nameOpen {
		j.RetryNow() // The refusals are out of date.
	}
	j.nameOpen, j.rejected = nameOpen, &revoked
	if found := j.findCandidate(ctx, true); found != nil && found.answer != nil {
		return false, j.begin(ctx, found)
	} else if found != nil {
		j.search.progress[found.offer].used = true // It would only buy a certificate like this one.
	}
	switch refusal := j.firstRefusal(); {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case !nameOpen:
		j.Node.Report.Set(status.Waiting, "%s is revoked: 'imgbuild nodes readmit %[1]s' lets it back", j.Node.State.Name)
	case refusal == nil || refusal.outcome == enrol.Waiting:
		return true, nil
	default:
		j.Node.Report.Set(status.Waiting, "%v", refusal)
	}
	return false, nil
}

// Attempting reports whether the kubelet is asking for its certificate.
func (j *Joiner) Attempting() bool { return j.search.attempt != nil }

// RetryNow ends the back-off of every credential.
func (j *Joiner) RetryNow() { clear(j.search.progress) }

// CertificateArrived ends the attempt. Whether the certificate works has yet to be seen.
func (j *Joiner) CertificateArrived() { j.search.attempt, j.erased, j.nameOpen = nil, false, false }

// Finish removes the bootstrap credential from the machine, now that the certificate works.
func (j *Joiner) Finish(ctx context.Context) {
	if j.erased {
		return
	}
	j.Watch(ctx, false)
	err := kubelet.FlushIdentity(j.Node.Root)
	if err == nil {
		err = errors.Join(
			fileio.Remove(filepath.Join(j.Node.Root, kubelet.BootstrapPath)),
			fileio.Remove(filepath.Join(j.Node.Root, nodeconfig.BootstrapKubeconfigPath)))
		// A live machine's medium has the fleet key anyway.
		if !j.Node.IsLive() {
			err = errors.Join(err, fileio.Remove(filepath.Join(j.Node.Root, enrol.FleetKeyPath)))
		}
		if fileio.Exists(j.Node.Root, nodeconfig.ConfigPartitionPath) && !j.Node.IsLive() {
			err = errors.Join(err, configarea.ErasePartition(filepath.Join(j.Node.Root, nodeconfig.ConfigPartitionPath)))
		}
	}
	j.Node.Report.Notice("erasing the bootstrap credential", err)
	j.erased = err == nil
}
