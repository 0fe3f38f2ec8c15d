package rehearse

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/scrub"
	"imgbuild/internal/text/terminal"
)

const pollInterval = 500 * time.Millisecond

var (
	ownLine     = regexp.MustCompile(`imgbuild: (.*)\n`)
	problemLine = regexp.MustCompile(`^Problem: .*\[([a-z-]+)\]$`)
	readyLine   = regexp.MustCompile(`^Ready: (\S+) `)
)

// ownLines returns the whole lines of imgbuild's on a console, safe to print.
func ownLines(console []byte) (lines []string) {
	for _, match := range ownLine.FindAllSubmatch(console, -1) {
		lines = append(lines, terminal.Words(string(scrub.Scrubber{}.Scrub(match[1]))))
	}
	return lines
}

// lastWord prefers a diagnosis to the notices that have come after it.
func lastWord(lines []string) string {
	for _, line := range slices.Backward(lines) {
		if !strings.HasPrefix(line, "Notice: ") && !strings.HasPrefix(line, "Stick: ") {
			return line
		}
	}
	return ""
}

// lines are the console lines since the guest was last switched on.
func (g *guest) lines() []string {
	console, _ := os.ReadFile(g.consoles[len(g.consoles)-1]) // QEMU may not have made it yet.
	return ownLines(console)
}

func (s *stage) transcript() (text string, codes []string) {
	for _, g := range s.guests {
		for _, path := range g.consoles {
			console, _ := os.ReadFile(path)
			text += "(power on)\n"
			for _, line := range ownLines(console) {
				text += line + "\n"
				if match := problemLine.FindStringSubmatch(line); match != nil && !slices.Contains(codes, match[1]) {
					codes = append(codes, match[1])
				}
			}
		}
	}
	return text, codes
}

// await shows what the guest says until done holds.
func (g *guest) await(ctx context.Context, what string, done func(lines []string) bool) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(pollInterval) {
		lines := g.lines()
		for ; g.shown < len(lines); g.shown++ {
			g.sayf("[%3.0f s] %s", time.Since(g.began).Seconds(), lines[g.shown])
		}
		select {
		case <-g.exited:
			if g.qemu.ProcessState.Success() {
				return failf("the machine has switched itself off, and last said: %s", cmp.Or(lastWord(lines), "nothing"))
			}
			return fmt.Errorf("QEMU has ended with %s: %s", g.qemu.ProcessState, strings.TrimSpace(g.errors.String()))
		default:
		}
		if done(lines) {
			return nil
		}
		if time.Since(start) > g.Timeout {
			return failf("waited %s for %s; the machine last said: %s", g.Timeout, what, cmp.Or(lastWord(lines), "nothing"))
		}
	}
	return ctx.Err()
}

// awaitLine waits for one that matches a pattern.
func (g *guest) awaitLine(ctx context.Context, what, pattern string) error {
	wanted := regexp.MustCompile(pattern)
	return g.await(ctx, what, func(lines []string) bool { return slices.ContainsFunc(lines, wanted.MatchString) })
}

// awaitReady returns the Node once the guest and the API server both call it Ready, and it passes the checks.
func (g *guest) awaitReady(ctx context.Context, checks ...func(*corev1.Node) bool) (node *corev1.Node, err error) {
	g.readyAt = time.Time{}
	err = g.await(ctx, "the node to be Ready", func(lines []string) bool {
		for i, line := range slices.Backward(lines) { // It may have rebooted by itself.
			if strings.HasPrefix(line, "Starting: ") {
				lines = lines[i:]
				break
			}
		}
		i := slices.IndexFunc(lines, readyLine.MatchString)
		if i < 0 {
			return false
		}
		var getErr error
		node, getErr = g.api.Kube().Nodes().Get(ctx, readyLine.FindStringSubmatch(lines[i])[1], metav1.GetOptions{})
		return getErr == nil && kubeclient.ReadyCondition(*node).Status == corev1.ConditionTrue &&
			!slices.ContainsFunc(checks, func(check func(*corev1.Node) bool) bool { return !check(node) })
	})
	if err == nil {
		g.readyAt = time.Now()
	}
	return node, err
}

// expectWorkers fails unless the cluster has exactly these.
func (s *stage) expectWorkers(ctx context.Context, names ...string) error {
	nodes, err := s.api.Kube().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var found []string
	for _, node := range nodes.Items {
		if node.Name != controlPlaneName {
			found = append(found, node.Name)
		}
	}
	slices.Sort(names)
	if !slices.Equal(found, names) {
		return failf("the cluster has the workers %v, in place of %v", found, names)
	}
	return nil
}
