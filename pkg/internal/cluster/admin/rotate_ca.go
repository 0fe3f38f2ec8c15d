package admin

import (
	"context"
	"fmt"
	"io"
	"time"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// CARotationOptions say how to rotate the CAs.
type CARotationOptions struct {
	// Without names the machines not to wait for.
	Without []string
	// Grace is the time that programs get to read their new tokens, before the old ones stop working.
	Grace time.Duration
	// Timeout bounds each wait.
	Timeout time.Duration
	// Confirm is not called for a rotation that has begun already.
	Confirm Confirm
}

// CARotation is what RotateCAs has done.
type CARotation struct {
	CAPin         string   `json:"caPin"`
	ControlPlanes []string `json:"controlPlanes"`
	// Missed names the nodes that were off.
	Missed []string `json:"missed,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// caRotator takes a cluster through the phases of a rotation. Its connections change with the directory's credential.
type caRotator struct {
	*Fleet
	holder   *memberapi.Client
	options  CARotationOptions
	rotation clusterdir.Rotation
	// running are the members of etcd that take part.
	running []ControlPlane
}

// RotateCAs replaces every key that a control plane has: the three CAs, the service-account key and the encryption key.
// The directory remembers the phase, so after any failure it can be run again.
func RotateCAs(ctx context.Context, directory *clusterdir.Cluster, progress io.Writer, options CARotationOptions) (CARotation, error) {
	r := &caRotator{Fleet: &Fleet{directory: directory, progress: progress}, options: options}
	var begun bool
	var err error
	if r.rotation, begun, err = directory.Rotation(); err != nil {
		return CARotation{}, err
	}
	if begun {
		err = r.resume(ctx)
	} else if err := r.prepare(ctx); err != nil {
		return CARotation{}, err
	}
	for ; err == nil && r.rotation.Phase <= clusterdir.DropOld; r.rotation.Phase++ {
		err = r.carryOutPhase(ctx)
	}
	var result CARotation
	if err == nil {
		result, err = r.finish(ctx)
	}
	if err != nil {
		return result, problem.Unfinishedf("the rotation is unfinished, and the old keys may still work (%w): run the command again", err)
	}
	return result, nil
}

// prepare changes nothing.
func (r *caRotator) prepare(ctx context.Context) (err error) {
	if r.rotation, err = r.directory.NewRotation(); err != nil {
		return err
	}
	if err := r.connect(); err != nil {
		return err
	}
	c, err := r.managedListing(ctx)
	if err != nil {
		return err
	}
	if err := r.chooseMachines(ctx, c); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return r.options.Confirm(namesOf(r.running))
}

// resume waits for the control planes, since one may be restarting for the phase that was interrupted.
func (r *caRotator) resume(ctx context.Context) error {
	if err := r.enterPhase(); err != nil {
		return err
	}
	return r.await(ctx, r.options.Timeout, func(ctx context.Context) (string, error) {
		c, err := r.managedListing(ctx)
		if err != nil {
			return pendingOn(err), nil
		}
		if err := r.chooseMachines(ctx, c); err != nil {
			return "the cluster (" + err.Error() + ")", nil //nolint:nilerr // It is waited for.
		}
		return "", nil
	})
}

func (r *caRotator) enterPhase() error {
	if err := r.directory.SaveRotation(r.rotation); err != nil {
		return err
	}
	return r.connect()
}

func (r *caRotator) connect() error {
	api, err := r.directory.API()
	if err != nil {
		return err
	}
	r.Fleet = New(api, r.directory, r.progress)
	r.holder, err = r.directory.KeyHolder()
	return err
}

var phaseTitles = map[clusterdir.Phase]string{
	clusterdir.TrustBoth:   "trusting the new keys beside the old",
	clusterdir.SignWithNew: "signing with the new keys",
	clusterdir.DropOld:     "dropping the old keys",
}

func (r *caRotator) carryOutPhase(ctx context.Context) error {
	if err := r.enterPhase(); err != nil {
		return err
	}
	r.say("Phase %d of %d: %s", r.rotation.Phase, clusterdir.DropOld, phaseTitles[r.rotation.Phase])
	for _, member := range r.running {
		if err := r.changeKeys(ctx, authoritiesChange(r.holder, member, r.running, r.rotation.Authorities()), r.options.Timeout); err != nil {
			return err
		}
	}
	if err := r.bringNodesAlong(ctx, r.rotation.Trust()); err != nil || r.rotation.Phase != clusterdir.SignWithNew {
		return err
	}
	if err := r.renewAccountTokens(ctx, r.options.Timeout); err != nil {
		return err
	}
	r.say("Waiting %s for programs to read their new tokens", r.options.Grace)
	backoff.Sleep(ctx, r.options.Grace)
	return ctx.Err()
}

func authoritiesChange(holder *memberapi.Client, member ControlPlane, running []ControlPlane, next clusterkeys.Authorities) keyChange {
	return keyChange{
		what: "the CAs", member: member, running: running,
		has:  func(keys memberapi.Keys) bool { return keys.Authorities == next.Digest() },
		send: func(ctx context.Context, host string) error { return holder.SetAuthorities(ctx, host, next) },
	}
}

// finish comes when the old CA is refused, so that its holder cannot learn the new encryption key or make a token.
func (r *caRotator) finish(ctx context.Context) (CARotation, error) {
	result := CARotation{CAPin: r.directory.Join().CAPins[0], ControlPlanes: namesOf(r.running)}
	if err := r.deleteBootstrapTokens(ctx, r.options.Timeout); err != nil {
		return result, err
	}
	var c listing
	err := r.retry(ctx, r.options.Timeout, func(ctx context.Context) (err error) {
		c, err = r.managedListing(ctx)
		return err
	})
	if err != nil {
		return result, err
	}
	result.describeMissed(c, r.rotation.Trust())
	if hasOwnEncryption(c.spec.Spec) {
		result.Notes = append(result.Notes, "cluster.toml sets "+clusterkeys.EncryptionFlag+", so rotate those keys yourself.")
	} else if err := r.replaceEncryptionKey(ctx); err != nil {
		return result, err
	}
	return result, r.directory.EndRotation()
}

func (r *caRotator) replaceEncryptionKey(ctx context.Context) error {
	next, err := clusterkeys.ParseKeyring(r.rotation.Keyring)
	if err != nil {
		return err
	}
	e := encryption{Fleet: r.Fleet, holder: r.holder, running: r.askAgain(ctx, r.running), timeout: r.options.Timeout}
	all, err := e.gatherKeyring(ctx)
	if err == nil {
		all, err = r.directory.SaveKeyring(next.WithKeysOf(all))
	}
	if err != nil {
		return err
	}
	return e.encryptWith(ctx, all)
}
