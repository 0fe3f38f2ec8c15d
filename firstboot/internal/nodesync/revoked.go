package nodesync

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
)

// deniedTimeout is how long a certificate may be denied as another machine's before the node asks for a new one.
const deniedTimeout = 30 * time.Second

// denialTimer tells a lasting denial from a passing one. When a name has changed hands, each new
// certificate is denied for a moment, until the control planes have listed it. One that a
// restore has made them forget is denied for good.
type denialTimer struct{ since time.Time }

// expired notes the result of a request, and reports whether all have been denied for too long.
func (d *denialTimer) expired(result error) bool {
	if !kubeapi.IsReplaced(result) {
		d.since = time.Time{}
		return false
	}
	if d.since.IsZero() {
		d.since = time.Now()
	}
	return time.Since(d.since) > deniedTimeout
}

// podGracePeriod is how long the containers of a revoked node get to end by themselves.
const podGracePeriod = 30 * time.Second

// podStopper ends the containers of a revoked node. The cluster starts its pods elsewhere, and a
// kubelet that is denied everything cannot learn of that.
type podStopper struct {
	// asked is when the containers last got a signal.
	asked time.Time
	done  bool
}

// stop is called at each step. It sends SIGTERM once, and SIGKILL after the grace period.
func (p *podStopper) stop(ctx context.Context, run func(context.Context, string, ...string) (string, error)) error {
	if p.done || !p.asked.IsZero() && time.Since(p.asked) < podGracePeriod {
		return nil
	}
	output, err := run(ctx, "ctr", "--namespace=k8s.io", "tasks", "list", "--quiet")
	if err != nil {
		return err
	}
	signal := "SIGKILL"
	if p.asked.IsZero() {
		signal = "SIGTERM"
	}
	tasks := strings.Fields(output)
	for _, task := range tasks {
		_, _ = run(ctx, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal="+signal, task) // It fails if the task has just ended.
	}
	p.asked = time.Now()
	p.done = len(tasks) == 0
	return nil
}

// CheckRevoked takes the place of Check on a revoked node. It stops the pods, and reports whether
// the node's name is open again.
func (s *Session) CheckRevoked(ctx context.Context) (nameOpen bool) {
	s.Standby.Follow(ctx, nil, netip.Prefix{})
	s.Node.Report.Notice("stopping the pods", s.pods.stop(ctx, s.Host.Run))
	refusal, err := s.client.RegistrationRefusal(ctx, s.certified.Name)
	return err == nil && (refusal == "" || strings.Contains(refusal, clusterstate.ReplacedNodeReason))
}
