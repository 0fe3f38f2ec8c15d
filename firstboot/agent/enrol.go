package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// tokenLagTries is how often a token that was minted just now may be unknown to an API server.
const tokenLagTries = 20

// verdict is a controller's answer that does not admit the machine.
type verdict struct {
	outcome enrol.Outcome
	// name is the one that the machine asked for.
	name   string
	reason error
}

func (v *verdict) Error() string {
	if v.outcome == enrol.Refused {
		return v.name + " is refused: " + v.reason.Error()
	}
	return v.name + " waits to be admitted: " + v.reason.Error()
}

// errNoController means that no controller of the pinned cluster answered.
var errNoController = errors.New("cannot reach the join URL")

// joinAddress returns the HOST:PORT of the join URL beside an API server's HOST:PORT.
func joinAddress(endpoint string) string {
	return net.JoinHostPort((&url.URL{Host: endpoint}).Hostname(), enrol.Port)
}

// endpointOf returns the HOST:PORT of an API server's URL.
func endpointOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443"))
}

// ownEndpoint is where the machine can enrol with no credential from outside, or "".
func (a *agent) ownEndpoint() string {
	if len(a.policy().Pins) == 0 {
		return ""
	}
	return cmp.Or(a.state.Endpoint, a.join.Endpoint)
}

// enrolUnaided asks with the device key, and the fleet key if the machine has it.
func (a *agent) enrolUnaided(ctx context.Context, offer *source.Offer) (*candidate, error) {
	fleet, err := identity.FleetKey(a.root)
	a.report.Notice(enrol.FleetKeyPath, err)
	return a.enrol(ctx, offer, enrol.Client{Address: a.joinAddress(a.ownEndpoint()), Pins: a.policy().Pins, Fleet: fleet}, "")
}

// enrolWithToken trades a token that works for one that is tied to this machine.
func (a *agent) enrolWithToken(ctx context.Context, offer *source.Offer, access kubeapi.Access) (*candidate, error) {
	return a.enrol(ctx, offer, enrol.Client{Address: a.joinAddress(endpointOf(access.Server)), Pins: trust.Pins(access.CA)}, access.Token)
}

func (a *agent) enrol(ctx context.Context, offer *source.Offer, client enrol.Client, token string) (_ *candidate, err error) {
	if client.Device, err = identity.DeviceKey(a.root); err != nil {
		return nil, err
	}
	profile, name := a.proposal(offer, client.Pins)
	// The role is a worker's on a control plane's copied disk too.
	answer, err := client.Enrol(ctx, enrol.Facts{Name: name, Role: nodeconfig.Worker, Token: token,
		Hardware: hardware.ReadID(a.root).Facts(), Live: a.isLive(), Founding: a.state.Founding})
	switch {
	case errors.Is(err, clustertls.ErrStranger):
		return nil, problem.Errorf("%w at %s: %w", errNoController, client.Address, err).
			WithRemedy("check that the endpoint and the image's CA pin belong together")
	case err != nil:
		return nil, fmt.Errorf("%w at %s: %w", errNoController, client.Address, kubeapi.NetworkProblem(err))
	case answer.Outcome != enrol.Admitted:
		return nil, &verdict{outcome: answer.Outcome, name: name, reason: answer.Problem()}
	}
	access, err := checkAnswer(ctx, answer, client.Pins)
	if err != nil {
		return nil, fmt.Errorf("the controller's answer is of no use: %w", err)
	}
	dns, err := a.dnsWithNewToken(ctx, access)
	return &candidate{offer: offer, access: access, dns: dns, profile: profile, name: answer.Name, controlled: true, answer: &answer}, err
}

// checkAnswer holds the controller's kubeconfig to the same rules as any other.
func checkAnswer(ctx context.Context, answer enrol.Answer, pins []string) (kubeapi.Access, error) {
	if err := identity.CheckName(answer.Name); err != nil {
		return kubeapi.Access{}, err
	}
	credential, err := joinfile.Parse([]byte(answer.Kubeconfig), nil)
	if err != nil {
		return kubeapi.Access{}, err
	}
	return trust.Policy{Pins: pins}.Resolve(ctx, credential)
}

func (a *agent) dnsWithNewToken(ctx context.Context, access kubeapi.Access) (kubelet.DNS, error) {
	client, err := kubeapi.New(access)
	if err != nil {
		return kubelet.DNS{}, err
	}
	defer client.Close()
	for try := 1; ; try++ {
		dns, err := clusterDNS(ctx, client)
		if !errors.Is(err, kubeapi.ErrRejected) || try == tokenLagTries || !backoff.Sleep(ctx, a.tick/4) {
			return dns, err
		}
	}
}

func (a *agent) isLive() bool { return nodefile.Exists(a.root, nodeconfig.LiveMarkerPath) }
