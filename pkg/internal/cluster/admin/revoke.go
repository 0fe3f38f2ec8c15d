package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
)

// Outcome is what a command has done to one machine or key, and what is left to know.
type Outcome struct {
	Name string `json:"name"`
	// Changed is false if it was so already.
	Changed bool     `json:"changed"`
	Notes   []string `json:"notes,omitempty"`
}

func (o *Outcome) note(format string, args ...any) {
	o.Notes = append(o.Notes, plain(fmt.Sprintf(format, args...)))
}

// mergedListing counts the directory's revocations as made.
func (a Access) mergedListing(ctx context.Context) (listing, error) {
	own, err := a.ownLedger()
	if err != nil {
		return listing{}, err
	}
	c, err := a.managedListing(ctx)
	c.ledger = c.ledger.Merge(own)
	return c, err
}

// Revoke shuts a worker out: its name, its device key and its hardware. confirm is called
// once the checks have passed, unless the name is revoked already.
func (a Access) Revoke(ctx context.Context, name string, confirm func() error) (Outcome, error) {
	c, err := a.mergedListing(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if c.keptForControlPlane(name) {
		return Outcome{}, problem.New(name+" is a control plane, and cannot be revoked, as it holds the CA key",
			fmt.Sprintf("'imgbuild cluster remove-member %s' takes it out of etcd; if its disk is in other hands, then run 'imgbuild cluster rotate-ca'", name))
	}
	if _, listed := c.spec.Inventory.Named(name); !listed && !c.holds(name) && !c.revoked(name) {
		return Outcome{}, c.notHeld(name)
	}
	if !c.revoked(name) {
		if err := confirm(); err != nil {
			return Outcome{}, err
		}
	}
	a.keepRecoveryCodes(c) // Its Node is about to go.
	record, subject := c.machines[name], clusterstate.Subject{Node: name}
	outcome := Outcome{Name: name}
	var edited clusterstate.Revocations
	err = a.editLedger(ctx, func(ledger clusterstate.Revocations) clusterstate.Revocations {
		edited = ledger
		outcome.Changed = !ledger.Holds(subject)
		if outcome.Changed {
			last, _ := ledger.Find(subject)
			edited = ledger.With(revocationOf(record, subject, last))
		}
		return edited
	})
	if err != nil {
		return outcome, err
	}
	// The controllers would bring it to each control plane too. This waits until it is in force.
	controlPlanes := a.findControlPlanes(ctx, c)
	if err := a.deliverLedger(ctx, filterControlPlanes(controlPlanes, ControlPlane.answers), edited); err != nil {
		outcome.note("%s can write nothing more, but may still read through %v.", name, err)
	}
	outcome.Notes = append(outcome.Notes, silentNotes(controlPlanes)...)
	if node, found := c.nodes[name]; found && node.Annotations[clusterstate.SettingsReportAnnotation] == "" {
		outcome.note("If %s runs an earlier release, its pods go on running beside their replacements: switch it off.", name)
	}
	if c.holds(name) {
		outcome.note("If the machine is in other hands, change the Secrets that its pods used.")
	}
	if id := record.FleetKeyID; id != "" && !c.ledger.Holds(clusterstate.Subject{FleetKey: id}) {
		outcome.note("Its image held fleet key %s, with which a machine can join under another name. "+
			"If that image may be in other hands, run 'imgbuild cluster rotate-key --revoke-old'.", Short(id))
	}
	a.noteMissingDirectory(&outcome)
	return outcome, nil
}

// revocationOf keeps the keys that an earlier revocation of the name has shut out for good.
func revocationOf(record clusterstate.Machine, subject clusterstate.Subject, last clusterstate.Revocation) clusterstate.Revocation {
	entry := clusterstate.Revocation{Subject: subject, DeviceIDs: slices.Clone(last.DeviceIDs), Time: now()}
	if record.DeviceID != "" {
		entry.Hardware = record.Hardware
		entry.DeviceIDs = append(slices.DeleteFunc(entry.DeviceIDs, func(id string) bool { return id == record.DeviceID }), record.DeviceID)
	}
	return entry
}

// lifted lets the machine that was revoked last come back, unless other hardware replaces it.
func lifted(entry clusterstate.Revocation, newHardware bool) clusterstate.Revocation {
	entry.Lifted, entry.Time = true, now()
	if !newHardware && len(entry.DeviceIDs) > 0 && !isBlank(entry.Hardware) {
		entry.DeviceIDs = entry.DeviceIDs[:len(entry.DeviceIDs)-1]
	}
	return entry
}

// Readmit lifts a revocation, and opens the name for readmissionLife to one new device key: of the
// same hardware, or with newHardware of any.
func (a Access) Readmit(ctx context.Context, name string, newHardware bool) (Outcome, error) {
	c, err := a.mergedListing(ctx)
	if err != nil {
		return Outcome{}, err
	}
	subject := clusterstate.Subject{Node: name}
	former, recorded := c.machines[name]
	_, everRevoked := c.ledger.Find(subject)
	switch {
	case c.keptForControlPlane(name) && !c.revoked(name):
		return Outcome{}, problem.New(name+" is a control plane, and joins with the CA key",
			fmt.Sprintf("to replace it, run 'imgbuild cluster remove-member %s' and start it from a fresh image", name))
	case !c.holds(name) && !everRevoked:
		return Outcome{}, c.notHeld(name)
	case c.holds(name) && !recorded && !c.revoked(name):
		return Outcome{}, problem.New("the controller has no record of "+name, fmt.Sprintf("'kubectl delete node %s' frees the name", name))
	}

	if newHardware && c.revoked(name) {
		if err := a.deletePodsOf(ctx, name); err != nil {
			return Outcome{}, err
		}
	}

	// The record goes first. It keeps the old certificates out once the name is no longer revoked.
	outcome := Outcome{Name: name}
	openTo := clusterstate.SameHardware
	if newHardware {
		openTo = clusterstate.AnyHardware
	}
	var opened string
	found, err := updateRecord(ctx, a.Fleet, clusterstate.MachineName(name), func(record *clusterstate.Machine) error {
		outcome.Changed = openName(record, openTo)
		opened = describeReadmission(*record)
		return nil
	})
	if err != nil {
		return outcome, err
	}
	if found {
		outcome.note("Now %s.", opened)
	}
	err = a.editLedger(ctx, func(ledger clusterstate.Revocations) clusterstate.Revocations {
		if !ledger.Holds(subject) {
			return ledger
		}
		outcome.Changed = true
		entry, _ := ledger.Find(subject)
		if newHardware && recorded && former.DeviceID == "" {
			// A restore may bring its record back, and must not bring its certificates back.
			entry.DeviceIDs = append(slices.Clone(entry.DeviceIDs), former.HolderID())
		}
		return ledger.With(lifted(entry, newHardware))
	})
	if volumes := a.VolumesOn(ctx, name); len(volumes) > 0 {
		outcome.note("A new installation does not have %s. Copy the data first, and delete the claims afterwards.", some(volumes))
	}
	outcome.note("The machine still needs the fleet key, a token or 'imgbuild nodes approve', like any other.")
	if row, _ := c.spec.Inventory.Named(name); newHardware && row.HasHardware() {
		outcome.note("Its row must have the new machine's serial number, MAC or TPM: edit the inventory and run 'imgbuild cluster apply'.")
	}
	if newHardware && !everRevoked {
		outcome.note("The earlier machine works as %s until the new one is admitted.", name)
	}
	if c.revoked(name) {
		a.noteMissingDirectory(&outcome)
	}
	return outcome, err
}

// deletePodsOf removes the pods that are still bound to a revoked node. On the next machine of
// that name they would live on, and so would the service account tokens that the old one has.
func (a Access) deletePodsOf(ctx context.Context, node string) error {
	pods, err := a.kube.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return a.api.Explain(kubeclient.IgnoreNotFound(err))
	}
	for _, pod := range pods.Items {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		// A conflict means that a pod of the same name has replaced it.
		if err := kubeclient.IgnoreNotFound(a.kube.Pods(pod.Namespace).Delete(ctx, pod.Name, options)); err != nil && !apierrors.IsConflict(err) {
			return a.api.Explain(err)
		}
	}
	return nil
}

// Reopen lets the machine that holds a name take it again after a new installation. Unlike
// Readmit, it lifts no revocation.
func (a Access) Reopen(ctx context.Context, name string) error {
	_, err := updateRecord(ctx, a.Fleet, clusterstate.MachineName(name), func(record *clusterstate.Machine) error {
		openName(record, cmp.Or(record.OpenTo(now()), clusterstate.SameHardware))
		return nil
	})
	return err
}

func (a Access) noteMissingDirectory(outcome *Outcome) {
	if a.directory == nil {
		outcome.note("The next 'imgbuild cluster apply' copies this to the cluster directory.")
	}
}

// notHeld is the error for a name that no machine has.
func (c listing) notHeld(name string) error {
	machines := c.listMachines()
	if i := slices.IndexFunc(machines, func(m Machine) bool { return m.Name == name }); i >= 0 {
		return problem.New(fmt.Sprintf("no machine has been admitted as %s: it is only %s", name, machines[i].State), "see 'imgbuild nodes list'")
	}
	return unknownMachine(name, machines)
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
