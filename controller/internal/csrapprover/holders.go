package csrapprover

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/jsonfile"
)

// allowedCertificates returns the only certificates that may act as a node. limited is false
// for a name that no other machine has had, whose certificates are all good.
func allowedCertificates(policy admission.Policy, name string, holder admission.Holder) (fingerprints []string, limited bool) {
	record := holder.Record
	switch {
	case policy.IsControlPlane(name, holder):
		return nil, false // It signs its kubelet's certificate itself.
	case isShutOut(policy, name, holder):
		return nil, true
	case record == nil:
		return nil, false
	case record.Readmit == clusterstate.AnyHardware && policy.WasRevoked(name):
		return nil, true
	}
	for _, certificate := range record.Certificates {
		fingerprints = append(fingerprints, certificate.SHA256)
	}
	return fingerprints, record.Inherited
}

// saveKey is no node name. It has the loop write the file, once for all changes before it.
const saveKey = "(the file)"

// holdersFile is this machine's clusterstate.Holders.
type holdersFile struct {
	cluster *view.View
	policy  func() admission.Policy
	loop    *view.Loop
	holders clusterstate.Holders
}

// KeepHolders tells this machine's agent which certificates may use a name that has changed hands, until ctx ends.
func KeepHolders(ctx context.Context, cluster *view.View, policy func() admission.Policy) {
	f := &holdersFile{cluster: cluster, policy: policy}
	f.holders = clusterstate.Holders{Version: clusterstate.Version, Certificates: map[string][]string{}}
	f.loop = view.NewLoop("list the certificates of a node", f.work)

	// Every name comes before the first write. A part of the list would let former holders in.
	f.addRevokedNames()
	for _, record := range cluster.OfKind(clusterstate.KindMachine) {
		f.recordChanged(record)
	}
	f.loop.Add(saveKey)
	view.OnChange(cluster.Records, f.recordChanged)
	f.loop.Run(ctx, 1)
}

func (f *holdersFile) recordChanged(record *corev1.ConfigMap) {
	if name, isMachine := strings.CutPrefix(record.Name, clusterstate.MachineName("")); isMachine {
		f.loop.Add(name)
	} else if record.Name == clusterstate.RevocationsName {
		f.addRevokedNames()
	}
}

func (f *holdersFile) addRevokedNames() {
	for _, entry := range f.policy().Revocations.Entries {
		if entry.Node != "" {
			f.loop.Add(entry.Node)
		}
	}
}

func (f *holdersFile) work(_ context.Context, name string) error {
	if name == saveKey {
		return jsonfile.Write(clusterstate.HoldersPath, f.holders, 0o600)
	}

	// The ledger is read first. 'nodes readmit' writes it last, so the record is not older than it.
	policy := f.policy()
	stored, err := f.cluster.Machine(name)
	if err != nil {
		return err
	}
	allowed, limited := allowedCertificates(policy, name, admission.NewHolder(stored.Record, f.cluster.Node(name)))
	before, wasLimited := f.holders.Certificates[name]
	if limited == wasLimited && slices.Equal(allowed, before) {
		return nil
	}
	if limited {
		f.holders.Certificates[name] = allowed
	} else {
		delete(f.holders.Certificates, name)
	}
	f.loop.Add(saveKey)
	return nil
}
