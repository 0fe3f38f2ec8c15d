package enrolserver

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/tokens"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/kube/records"
)

// tries bounds how often one request is decided anew after another write came first.
const tries = 5

var errSecondName = errors.New("the device has asked for two names at once")

type storedMachine = records.Stored[clusterstate.Machine]

// enroller carries out admission's decisions.
type enroller struct {
	cluster  *view.View
	policy   func() admission.Policy
	register *register
	list     *waitingList
	// ca is PEM.
	ca []byte
	// foundings are the foundings whose machines the cluster takes.
	foundings []string
}

func (d *enroller) decide(ctx context.Context, claim admission.Claim) (res result, err error) {
	if claim.ValidToken, err = tokens.Check(ctx, d.cluster.Client, claim.Token); err != nil {
		return result{}, err
	}
	claim.OtherFounding = claim.Founding != "" && !slices.Contains(d.foundings, claim.Founding)
	for range tries {
		if res, err = d.try(ctx, claim); !records.LostRace(err) && !errors.Is(err, errSecondName) {
			break
		}
	}
	res.event.Credential = credentialOf(claim)
	return res, err
}

func (d *enroller) try(ctx context.Context, claim admission.Claim) (result, error) {
	policy := d.policy()
	policy.Machines = d.register.count()
	waiting, err := view.Read[clusterstate.Waiting](d.cluster, clusterstate.WaitingName(claim.DeviceID))
	if err != nil {
		return result{}, err
	}
	if waiting.Exists() {
		claim.Waiting = &waiting.Record
	}
	claim.KnownAs = d.register.nameOf(claim.DeviceID)
	if claim.KnownAs == "" {
		claim.ReadmittedAs = d.readmittedAs(claim.Hardware, policy.Now)
	}

	name := policy.Name(claim)
	stored, err := d.cluster.Machine(name)
	if policy.HasCredential(claim) { // A stranger costs the API no read.
		stored, err = records.Get[clusterstate.Machine](ctx, d.cluster.Client, clusterstate.MachineName(name))
	}
	if err != nil {
		return result{}, err
	}
	holder, err := d.holder(ctx, name, stored.Record, claim)
	if err != nil {
		return result{}, err
	}

	decision := policy.Decide(claim, holder)
	answer := enrol.Answer{Outcome: decision.Outcome, Reason: decision.Problem.Error(), Remedy: decision.Problem.Remedy}
	res := result{answer: answer, event: audit.Event{Reason: decision.Reason, Node: name}}
	switch decision.Outcome {
	case enrol.Admitted:
		res.answer, res.event.Changed, err = d.admit(ctx, policy, stored, decision.Record)
		if err == nil && waiting.Exists() {
			_ = records.Delete(ctx, d.cluster.Client, clusterstate.WaitingName(claim.DeviceID), waiting.ResourceVersion) // or else keepTidy does
		}
	case enrol.Waiting:
		err = d.list.note(ctx, waiting, claim, name, answer.Reason, policy.HasCredential(claim))
		if errors.Is(err, errListFull) {
			full := turnAway(enrol.Busy, http.StatusServiceUnavailable, "waiting-list-full", err.Error())
			full.event.Node = name
			return full, nil
		}
	}
	return res, err
}

// admit stores a record and makes its token. The record goes first, since it takes the
// name: a token that a crash leaves unmade is made when the machine asks again.
func (d *enroller) admit(ctx context.Context, policy admission.Policy, before storedMachine,
	record clusterstate.Machine) (_ enrol.Answer, changed bool, err error) {
	if !tokens.IsFresh(record.Bootstrap, policy.Now) {
		if record.Bootstrap, err = tokens.Plan(policy.Now); err != nil {
			return enrol.Answer{}, false, err
		}
	}
	stored := before
	stored.Record = record
	changed = clusterstate.Encode(record) != clusterstate.Encode(before.Record)
	if changed {
		if stored, err = d.write(ctx, stored); err != nil {
			return enrol.Answer{}, false, err
		}
	}
	if err := d.keepIfFirstName(ctx, before, stored); err != nil {
		return enrol.Answer{}, false, err
	}
	if old := before.Record.Bootstrap; old.TokenID != record.Bootstrap.TokenID && old.Expires.After(policy.Now) {
		if err := tokens.Delete(ctx, d.cluster.Client, old.TokenID); err != nil {
			slog.Warn("a replaced token stays until it expires, but gets no certificate", "node", record.Name, "cause", err)
		}
	}
	token, err := tokens.Ensure(ctx, d.cluster.Client, record)
	if errors.Is(err, tokens.ErrIDTaken) {
		stored.Record.Bootstrap = clusterstate.Bootstrap{}
		_, failure := d.write(ctx, stored)
		err = errors.Join(err, failure)
	}
	if err != nil {
		return enrol.Answer{}, false, err
	}
	kubeconfig, err := d.kubeconfig(policy.Spec, token)
	row := admission.RowOf(policy.Spec.Inventory, record)
	return enrol.Answer{
		Outcome: enrol.Admitted, Name: record.Name, Kubeconfig: string(kubeconfig), Expires: record.Bootstrap.Expires, Taints: row.Taints, Address: row.Address,
	}, changed, err
}

func (d *enroller) write(ctx context.Context, stored storedMachine) (storedMachine, error) {
	return records.Write(ctx, d.cluster.Client, clusterstate.MachineName(stored.Record.Name), clusterstate.KindMachine, stored)
}

// keepIfFirstName undoes a write that has given a device a second name.
func (d *enroller) keepIfFirstName(ctx context.Context, before, written storedMachine) error {
	record := written.Record
	first, err := d.register.awaitName(ctx, record.DeviceID)
	switch {
	case err != nil || first == record.Name:
		return err
	case before.Exists() && before.Record.DeviceID != record.DeviceID:
		before.ResourceVersion = written.ResourceVersion
		_, err = d.write(ctx, before)
	default:
		err = records.Delete(ctx, d.cluster.Client, clusterstate.MachineName(record.Name), written.ResourceVersion)
	}
	return errors.Join(errSecondName, err)
}

func (d *enroller) kubeconfig(spec clusterspec.Spec, token string) ([]byte, error) {
	const name = "bootstrap"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + spec.Cluster.Endpoint, CertificateAuthorityData: d.ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

func credentialOf(claim admission.Claim) string {
	switch {
	case claim.ValidToken != nil:
		return "token:" + claim.ValidToken.ID
	case claim.FleetKeyID != "":
		return "fleet-key:" + claim.FleetKeyID
	}
	return ""
}
