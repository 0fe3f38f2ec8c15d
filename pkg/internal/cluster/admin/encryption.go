package admin

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/kube/apilist"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
)

// encryption brings every Secret in etcd under the directory's current key. Each step looks before it acts, so it
// can be run again after any failure.
type encryption struct {
	*Fleet
	// holder proves that it has the CA key.
	holder *memberapi.Client
	// running are the members of etcd that take part.
	running []ControlPlane
	// timeout bounds each wait.
	timeout time.Duration
}

// Encrypt carries out the part of a plan that encrypts the Secrets. It restarts the API servers, so it comes
// after Await.
func (a Applier) Encrypt(ctx context.Context, plan *Plan, timeout time.Duration) error {
	if !plan.Encrypts {
		return nil
	}
	holder, err := a.directory.KeyHolder()
	if err == nil {
		err = encryption{Fleet: a.Fleet, holder: holder, running: inEtcd(plan.controlPlanes), timeout: timeout}.run(ctx)
	}
	if err != nil {
		return problem.Unfinishedf("not all Secrets are encrypted yet (%w): run 'imgbuild cluster apply' again", err)
	}
	return nil
}

func (e encryption) run(ctx context.Context) error {
	keyring, err := e.settleKeyring(ctx)
	if err != nil {
		return err
	}
	return e.encryptWith(ctx, keyring)
}

// encryptWith is for a keyring that is in the directory, and has every key of the control planes.
func (e encryption) encryptWith(ctx context.Context, keyring clusterkeys.Keyring) error {
	// No API server may write with a key before all can read with it.
	for _, member := range e.running {
		if err := e.setKeyring(ctx, member, keyring.WithCurrent(keysOf(member).Encryption.Current)); err != nil {
			return err
		}
	}
	for _, member := range e.running {
		if err := e.setKeyring(ctx, member, keyring); err != nil {
			return err
		}
	}
	e.say("Encrypting the Secrets")
	if err := e.rewriteSecrets(ctx); err != nil {
		return err
	}
	for _, member := range e.running {
		e.say("Removing their earlier versions from etcd on %s", member.Name)
		if err := order(ctx, member, e.holder.Purge); err != nil {
			return err
		}
	}
	return e.retry(ctx, e.timeout, func(ctx context.Context) error { return e.markEncrypted(ctx, keyring.Current()) })
}

// settleKeyring makes a key if there is none. Each is in the directory before it is used, or no snapshot could be restored.
func (e encryption) settleKeyring(ctx context.Context) (clusterkeys.Keyring, error) {
	own, err := e.directory.Keyring()
	if err != nil {
		return own, err
	}
	all, err := e.gatherKeyring(ctx)
	if err != nil {
		return own, err
	}
	if all.Current() == "" {
		all = clusterkeys.NewKeyring().WithKeysOf(all)
	}
	if all, err = e.directory.SaveKeyring(all); err == nil && !all.Summary().Equal(own.Summary()) {
		e.say("Back up secrets/ again: snapshots cannot be restored without its new encryption.key.")
	}
	return all, err
}

// gatherKeyring returns the keys of the directory and the control planes together.
func (e encryption) gatherKeyring(ctx context.Context) (clusterkeys.Keyring, error) {
	own, err := e.directory.Keyring()
	if err != nil {
		return own, err
	}
	all := own
	for _, member := range e.running {
		err := order(ctx, member, func(ctx context.Context, host string) error {
			theirs, err := e.holder.Keyring(ctx, host)
			all = all.WithKeysOf(theirs)
			// Another copy of secrets/ has made that key, so this copy is the one that is behind.
			if id := theirs.Current(); id != "" && own.Key(id) == nil {
				all = all.WithCurrent(id)
			}
			return err
		})
		if err != nil {
			return own, err
		}
	}
	return all, nil
}

func (e encryption) setKeyring(ctx context.Context, member ControlPlane, keyring clusterkeys.Keyring) error {
	has := func(keys memberapi.Keys) bool { return keys.Encryption.Equal(keyring.Summary()) }
	send := func(ctx context.Context, host string) error { return e.holder.SetKeyring(ctx, host, keyring) }
	return e.changeKeys(ctx, keyChange{what: "the encryption key", member: member, running: e.running, has: has, send: send}, e.timeout)
}

// rewriteSecrets patches each Secret with nothing. The API server stores one again if another key has encrypted it, or none.
func (e encryption) rewriteSecrets(ctx context.Context) error {
	var secrets []metav1.PartialObjectMetadata
	err := e.retry(ctx, e.timeout, func(ctx context.Context) (err error) {
		secrets, err = apilist.All[metav1.PartialObjectMetadata](ctx, func() *rest.Request { return e.kube.REST().Get().Resource("secrets") })
		return err
	})
	for _, secret := range secrets {
		if err != nil {
			break
		}
		err = e.retry(ctx, e.timeout, func(ctx context.Context) error {
			_, err := e.kube.Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
			return kubeclient.IgnoreNotFound(err)
		})
	}
	return err
}

func (f *Fleet) markEncrypted(ctx context.Context, id string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, clusterstate.EncryptedAnnotation, id)
	_, err := f.kube.Namespaces().Patch(ctx, metav1.NamespaceSystem, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
