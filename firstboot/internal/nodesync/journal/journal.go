// Package journal answers the requests for logs on a Node, with files that the kubelet serves.
package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
)

const (
	// dir is in memory, so a full disk hides no log. /var/log has a link to it.
	dir         = "/run/imgbuild/logs"
	maxSize     = 16 << 20
	maxRequests = 4
	stateScript = "exec 2>&1; set -x; imgbuild-firstboot status; systemctl --failed; ip address; ip route; df -h /var; free -m; uptime; date"
)

var (
	validID     = regexp.MustCompile(`^[a-z0-9]{8,32}$`)
	errTooLarge = fmt.Errorf("the output has reached the limit of %d MiB: ask for fewer lines, or for one unit", maxSize>>20)
	errBusy     = fmt.Errorf("the node answers %d requests for logs already: try again when one has ended", maxRequests)
)

// Server outlasts the agent's sessions. It is for one goroutine.
type Server struct {
	Root string
	jobs map[string]*job
}

type job struct {
	request string
	renewed time.Time
	stop    func()
}

// Follow answers the requests among a Node's annotations, and returns the keys of those that nobody waits for.
func (s *Server) Follow(ctx context.Context, annotations map[string]string) (expired []string) {
	if s.jobs == nil {
		s.jobs = map[string]*job{}
		_ = os.RemoveAll(filepath.Join(s.Root, dir)) // An earlier agent may have left files, which cost only room.
	}
	for id, j := range s.jobs {
		if annotations[clusterstate.LogsAnnotationPrefix+id] == "" {
			j.stop()
			delete(s.jobs, id)
		}
	}
	for key, request := range annotations {
		id, isRequest := strings.CutPrefix(key, clusterstate.LogsAnnotationPrefix)
		switch j := s.jobs[id]; {
		case !isRequest || !validID.MatchString(id):
		case j == nil:
			s.jobs[id] = &job{request, time.Now(), s.start(ctx, id, request)}
		case j.request != request:
			j.request, j.renewed = request, time.Now()
		case time.Since(j.renewed) > clusterstate.LogsLife:
			expired = append(expired, key)
		}
	}
	return expired
}

func (s *Server) start(ctx context.Context, id, request string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	path, busy := filepath.Join(s.Root, dir, id), len(s.jobs) >= maxRequests
	var running sync.WaitGroup
	running.Go(func() {
		failure, verdict := errBusy, ""
		if !busy {
			failure = write(ctx, path, request)
		}
		if failure != nil {
			verdict = failure.Error()
		}
		_, _ = fileio.Keep(path+clusterstate.LogsEndSuffix, []byte(verdict), 0o600) // Without it, the operator gives up.
	})
	return func() {
		cancel()
		running.Wait()
		_, _ = os.Remove(path), os.Remove(path+clusterstate.LogsEndSuffix)
	}
}

func write(ctx context.Context, path, text string) error {
	var request clusterstate.LogsRequest
	if err := errors.Join(json.Unmarshal([]byte(text), &request), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args := commandFor(request)
	process := exec.CommandContext(ctx, args[0], args[1:]...)
	var said strings.Builder
	process.Stderr, process.WaitDelay = &said, time.Second
	output, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return err
	}
	if size, err := io.Copy(file, io.LimitReader(output, maxSize)); err != nil || size == maxSize {
		cancel()
		_ = process.Wait() // It has been killed.
		return cmp.Or(err, errTooLarge)
	}
	if err := process.Wait(); err != nil {
		return fmt.Errorf("%s failed (%w): %.300s", args[0], err, said.String())
	}
	return nil
}

func commandFor(request clusterstate.LogsRequest) []string {
	if request.State {
		return []string{"sh", "-c", stateScript}
	}
	args := []string{"journalctl", "--no-pager", "--no-hostname", "--output=short-iso", fmt.Sprint("--lines=", request.Lines)}
	for _, unit := range request.Units {
		if unit == "kernel" {
			args = append(args, "_TRANSPORT=kernel")
		} else {
			args = append(args, "--unit="+unit)
		}
	}
	if request.Follow {
		args = append(args, "--follow")
	}
	return args
}
