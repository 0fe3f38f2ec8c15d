package admin

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
)

// encryptedWith returns the ID of the key that all Secrets are encrypted with, or "".
func (f *Fleet) encryptedWith(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	kubeSystem, err := f.kube.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return kubeSystem.Annotations[clusterstate.EncryptedAnnotation], nil
}

func hasOwnEncryption(spec clusterspec.Spec) bool {
	_, found := spec.APIServer.Args[clusterkeys.EncryptionFlag]
	return found
}

// planEncryption adds to a plan whether the Secrets are to be encrypted, or why they cannot be yet.
func (a Applier) planEncryption(ctx context.Context, plan *Plan, c listing) error {
	own, err := a.directory.Keyring()
	if err != nil || hasOwnEncryption(plan.next) {
		return err
	}
	// A user who may not read this could not encrypt either.
	if id, err := a.encryptedWith(ctx); err == nil {
		a.compareEncryption(plan, c, own, id)
	}
	return nil
}

// compareEncryption holds the directory's keys against the cluster's. id is what encryptedWith returns.
func (a Applier) compareEncryption(plan *Plan, c listing, own clusterkeys.Keyring, id string) {
	members := inEtcd(plan.controlPlanes)
	differs := func(member ControlPlane) bool {
		theirs := keysOf(member).Encryption
		lacks := func(id string) bool { return own.Key(id) == nil }
		return member.answers() && (theirs.Current != id || a.directory.HasCAKey() && slices.ContainsFunc(theirs.IDs, lacks))
	}
	if id != "" && !slices.ContainsFunc(members, differs) && (!a.directory.HasCAKey() || own.Current() == id) {
		return
	}
	if blocker := a.encryptionBlocker(members, c); blocker != nil {
		plan.Notes = append(plan.Notes, plain("The encryption of Secrets in etcd is left for a later apply, as "+blocker.Error()+"."))
		return
	}
	plan.Encrypts = true
	(*changes)(&plan.Changes).add(Modify, "Secrets in etcd", "all are encrypted with the key in secrets/encryption.key")
	if id == "" {
		plan.Notes = append(plan.Notes, "To encrypt the Secrets, each API server restarts up to twice. Pods keep running. "+
			"Afterwards, a control plane cannot go back to a release that has no encryption.")
	}
}

func (a Applier) encryptionBlocker(members []ControlPlane, c listing) error {
	if !a.directory.HasCAKey() {
		return problem.New("this checkout has no CA key", "run 'imgbuild cluster apply' once where secrets/ is")
	}
	return checkKeysCanChange(members, c)
}

// checkEncryption tells an operator of plain Secrets, and of a control plane that cannot read the encrypted ones.
func (f *Fleet) checkEncryption(ctx context.Context, s *Status, c listing) {
	id, err := f.encryptedWith(ctx)
	if err != nil || c.spec.usable() != nil || hasOwnEncryption(c.spec.Spec) {
		return
	}
	if id == "" {
		s.Notes = append(s.Notes, "Not all Secrets are encrypted in etcd and in snapshots: run 'imgbuild cluster apply'.")
		return
	}
	for _, member := range inEtcd(s.ControlPlanes) {
		switch {
		case !member.answers():
		case member.Keys == nil:
			s.problem("%s: its release cannot read the encrypted Secrets: install it again from a new image", member.Name)
		case !slices.Contains(member.Keys.Encryption.IDs, id):
			s.problem("%s: it lacks the key that the Secrets are encrypted with: run 'imgbuild cluster apply'", member.Name)
		}
	}
}
