package join

import (
	"context"
	"slices"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/text/problem"
)

// The time between two checks of the API server's founding.
const (
	foundingIntervalInDoubt = 5 * time.Second
	foundingInterval        = time.Minute
	// unnamedTimeout is longer than a control plane takes to name its founding after a restore.
	unnamedTimeout = 20 * time.Second
)

var errOtherFounding = problem.New("it leads to another founding of this cluster, which would end this node's pods",
	"run 'imgbuild cluster restore --backup latest', or 'imgbuild-firstboot reset' on this node to give them up")

// foundingCheck compares a worker's founding with that of its API server. It only learns and reports.
// What keeps the kubelet from another founding is TLS, which no check can come too late for.
type foundingCheck struct {
	// access leads to the API server, whatever its founding.
	access kubeapi.Access
	// other says that the API server is of another founding.
	other   bool
	checked time.Time
	// unnamedSince is when the node's own cluster was first seen to name no founding.
	unnamedSince time.Time
}

// run returns the founding that the node belongs to from now on. own is empty if it knows none.
func (c *foundingCheck) run(ctx context.Context, certified kubelet.Identity, own string) string {
	unnamedSince := c.unnamedSince
	c.other, c.checked, c.unnamedSince = false, time.Now(), time.Time{}
	served, err := kubeapi.Foundings(ctx, certified.Access)
	switch {
	case err != nil: // The request for the Node reports it.
	case own == "" || slices.Contains(served, own):
		return usableFounding(ctx, certified.Access, served, own)
	case len(served) == 0 && hasNode(ctx, certified):
		// The control plane has gone back to a release that names no founding.
		c.unnamedSince = unnamedSince
		if unnamedSince.IsZero() {
			c.unnamedSince = time.Now()
		} else if time.Since(unnamedSince) > unnamedTimeout {
			return ""
		}
	default:
		c.other = true
	}
	return own
}

// usableFounding returns the server's own founding if the server can be reached under that name,
// and otherwise current. A load balancer may choose its back end by the name.
func usableFounding(ctx context.Context, access kubeapi.Access, served []string, current string) string {
	if len(served) == 0 || served[0] == current {
		return current
	}
	if _, err := kubeapi.Foundings(ctx, access.InFounding(served[0])); err != nil {
		return current
	}
	return served[0]
}

func hasNode(ctx context.Context, certified kubelet.Identity) bool {
	client, err := kubeapi.New(certified.Access)
	if err != nil {
		return false
	}
	defer client.Close()
	node, err := client.Node(ctx, certified.Name)
	return err == nil && node != nil
}

// foundingOf returns the founding that a credential leads to, or an error if the node may not move
// from own to that one. deviceKeyOnly says that the machine has shown no fleet key and no token.
func foundingOf(ctx context.Context, found *candidate, own string, deviceKeyOnly bool) (string, error) {
	if own == "" && !found.controlled {
		return "", nil
	}
	served, err := kubeapi.Foundings(ctx, found.access)
	switch {
	case err != nil:
		return "", err
	case slices.Contains(served, own):
		return usableFounding(ctx, found.access, served, own), nil
	// A controller that knows of foundings admits the machine of another only on an operator's
	// word. An earlier one needs that word only for a machine without a credential.
	case own == "", found.answer != nil && (len(served) > 0 || deviceKeyOnly):
		return usableFounding(ctx, found.access, served, ""), nil
	}
	return "", errOtherFounding
}

func otherFoundingDiagnosis(name string, revoked bool) diagnosis.Diagnosis {
	const cause = "the API server is of another founding of this cluster, as after a control plane was imaged anew"
	if revoked {
		return diagnosis.New(diagnosis.OtherFounding, "'imgbuild-firstboot reset' frees it", "%s, and this node is revoked", cause)
	}
	remedy := "run 'imgbuild cluster restore --backup latest', or 'imgbuild nodes approve " + name + "' to give the pods up"
	return diagnosis.New(diagnosis.OtherFounding, remedy, "%s, so this node keeps its pods and stays away", cause)
}

// CheckFounding reports whether a worker's API server is of the worker's own founding.
// It asks the server only now and then. registered and ready describe the worker's Node.
func (j *Joiner) CheckFounding(ctx context.Context, certified kubelet.Identity, registered, ready bool) (own bool, err error) {
	j.founding.access = certified.Access
	if j.isFoundingCheckDue(registered, ready) {
		j.Node.State.Founding = j.founding.run(ctx, certified, j.Node.State.Founding)
		err = j.Node.Save()
	}
	return !j.founding.other, err
}

func (j *Joiner) isFoundingCheckDue(registered, ready bool) bool {
	age := time.Since(j.founding.checked)
	switch {
	case j.Node.State.Founding == "": // Only a cluster that has the Node is surely the node's own.
		return j.Node.UnderController() && registered && age > foundingInterval
	case ready:
		return age > foundingInterval
	}
	// The kubelet starts first, since a server that is off takes long to fail.
	return (j.Kubelet.Started() || j.Node.State.Revoked || j.founding.other) && age > foundingIntervalInDoubt
}
