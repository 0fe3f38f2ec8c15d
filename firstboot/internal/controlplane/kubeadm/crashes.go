package kubeadm

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// crashLimit allows for one mishap, such as a port that was not yet free.
const crashLimit = 2

// crashWatch tells from the kubelet's log files, of which each run has one, that a pod keeps
// exiting. It needs no API server.
type crashWatch struct {
	pod          Pod
	pattern      string
	before, runs []string
	// cause is from the last run that has ended. The kubelet may remove its log at any time.
	cause string
}

// WatchCrashes returns a check that fails once a pod keeps exiting. It passes over the runs that there have been so far.
func (m *Machine) WatchCrashes(node string, pod Pod) (check func() error) {
	w := &crashWatch{pod: pod, pattern: m.path("/var/log/pods", fmt.Sprintf("kube-system_%s-%s_*", pod, node), string(pod), "*.log")}
	w.before, _ = filepath.Glob(w.pattern)
	return w.check
}

// check fails, with the pod's last words, once it has exited too often.
func (w *crashWatch) check() error {
	logs, _ := filepath.Glob(w.pattern)
	for _, log := range logs {
		if !slices.Contains(w.before, log) && !slices.Contains(w.runs, log) {
			w.runs = append(w.runs, log)
		}
	}
	if len(w.runs) > 1 {
		w.cause = cmp.Or(lastWords(w.runs[len(w.runs)-2]), w.cause)
	}
	if len(w.runs) <= crashLimit {
		return nil
	}
	return fmt.Errorf("%s keeps exiting: %.300s", w.pod, cmp.Or(w.cause, lastWords(w.runs[len(w.runs)-1]), "see /var/log/pods"))
}

var (
	// logPrefix is the container runtime's, and then klog's.
	logPrefix = regexp.MustCompile(`^\S+ \S+ \S+ ([IWEF]\d{4} [^\]]*\] )?`)
	errorLine = regexp.MustCompile(`^\S+ \S+ \S+ (Error: |[EF]\d{4} )`)
)

// lastWords returns the last error in a container's log, or else its last line. A usage text
// may follow the error.
func lastWords(path string) string {
	const tail = 256 << 10
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-tail, io.SeekEnd) // It fails on a shorter file, which is then read whole.
	text, _ := io.ReadAll(io.LimitReader(file, tail))
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	slices.Reverse(lines)
	return logPrefix.ReplaceAllString(lines[max(0, slices.IndexFunc(lines, errorLine.MatchString))], "")
}
