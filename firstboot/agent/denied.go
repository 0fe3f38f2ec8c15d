package agent

import (
	"context"
	"strings"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
)

// deniedTicks is how long a certificate may be denied as another machine's before the node asks for a new one.
const deniedTicks = 30

// denialTimer tells a lasting denial from a passing one. When a name has changed hands, each new
// certificate is denied for a moment, until the control planes have listed it. One that a
// restore has made them forget is denied for good.
type denialTimer struct{ since time.Time }

// expired notes the result of a request, and reports whether all have been denied for longer than timeout.
func (d *denialTimer) expired(result error, timeout time.Duration) bool {
	if !kubeapi.IsReplaced(result) {
		d.since = time.Time{}
		return false
	}
	if d.since.IsZero() {
		d.since = time.Now()
	}
	return time.Since(d.since) > timeout
}

// podGraceTicks is how long the containers of a revoked node get to end by themselves.
const podGraceTicks = 30

// podStopper ends the containers of a revoked node. The cluster starts its pods elsewhere, and a
// kubelet that is denied everything cannot learn of that.
type podStopper struct {
	// asked is when the containers last got a signal.
	asked time.Time
	done  bool
}

// stop is called at each step. It sends SIGTERM once, and SIGKILL after grace.
func (p *podStopper) stop(ctx context.Context, run func(context.Context, string, ...string) (string, error), grace time.Duration) error {
	if p.done || !p.asked.IsZero() && time.Since(p.asked) < grace {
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
