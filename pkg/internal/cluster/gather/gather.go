// Package gather collects what explains a failure into one archive, without secrets, by
// whichever of the API, SSH and the consoles still answer.
package gather

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/scrub"
	"imgbuild/pkg/internal/cluster/journal"
)

const (
	// maxItem is how much of one file's end is kept.
	maxItem      = 8 << 20
	itemTimeout  = 2 * time.Minute
	atOnce       = 8
	journalLines = 30000
)

// TopFolder holds all files of an archive.
const TopFolder = "imgbuild-gather/"

//go:embed node.sh
var nodeScript string

// Machine says how to ask one. Any way may be missing.
type Machine struct {
	Name    string
	Console func(context.Context) ([]byte, error)
	// SSH are the arguments of ssh, up to the command.
	SSH []string
	// IsNode has it asked through the API first.
	IsNode bool
}

// Sources are all that may answer.
type Sources struct {
	API *kubeclient.Client
	// Nodes limits pod logs to those of these nodes. Empty means all.
	Nodes    []string
	Machines []Machine
	// Notes are files of the caller's, by name.
	Notes map[string]string
	// Cluster is kept in the archive's header, so that the archive of another cluster does not replace it. Each ID is one word.
	Cluster []string
}

// OfLab returns Sources.Cluster for a lab, whose CA changes each time that it is made.
func OfLab(name string) []string { return []string{"lab:" + name} }

// Result says what is in an archive.
type Result struct {
	Path  string `json:"path"`
	Files int    `json:"files"`
	// Missing has a sentence for each source that did not answer.
	Missing []string `json:"missing,omitempty"`
}

type collector struct {
	work     errgroup.Group
	scrubber scrub.Scrubber

	mutex   sync.Mutex
	archive *tar.Writer
	result  Result
	failure error
}

// Write makes a gzipped tar file. A source that fails is no error, and is named in the result.
func Write(ctx context.Context, path string, sources Sources) (Result, error) {
	file, err := atomicfile.Create(atomicfile.Follow(path), 0o600)
	if err != nil {
		return Result{}, err
	}
	defer file.Discard()
	packer := gzip.NewWriter(file)
	packer.Comment = strings.Join(sources.Cluster, " ")
	c := &collector{archive: tar.NewWriter(packer), result: Result{Path: path}}
	c.work.SetLimit(atOnce)

	// First, as it learns the secrets that the rest is searched for.
	answers := sources.API != nil && c.askAPI(ctx, sources.API, sources.Nodes)
	for _, m := range sources.Machines {
		if answers {
			c.askMachine(ctx, m, sources.API)
		} else {
			c.askMachine(ctx, m, nil)
		}
	}
	for name, text := range sources.Notes {
		c.add(name, []byte(text))
	}
	_ = c.work.Wait() // Failures are in the result.
	slices.Sort(c.result.Missing)
	c.add("missing.txt", []byte(strings.Join(append(c.result.Missing, ""), "\n")))
	if err := cmp.Or(ctx.Err(), errors.Join(c.failure, c.archive.Close(), packer.Close())); err != nil {
		return Result{}, err
	}
	return c.result, file.Commit()
}

// askMachine goes by SSH for what the API does not give. kube is nil if that does not answer.
func (c *collector) askMachine(ctx context.Context, m Machine, kube *kubeclient.Client) {
	folder := "machines/" + m.Name + "/"
	if m.Console != nil {
		c.fetch(ctx, folder+"console.log", m.Console)
	}
	if m.SSH != nil && kube == nil {
		c.fetch(ctx, folder+"pods.log", func(ctx context.Context) ([]byte, error) { return m.askBySSH(ctx, "pods") })
	}
	for part, request := range map[string]clusterstate.LogsRequest{"state": {State: true}, "journal": {Lines: journalLines}} {
		c.fetch(ctx, folder+part+".log", func(ctx context.Context) ([]byte, error) {
			var text bytes.Buffer
			apiErr := errors.ErrUnsupported
			if kube != nil && m.IsNode {
				apiErr = journal.Copy(ctx, kube, m.Name, request, &text)
			}
			if apiErr == nil || m.SSH == nil {
				return text.Bytes(), apiErr
			}
			bySSH, err := m.askBySSH(ctx, part)
			if err != nil && !errors.Is(apiErr, errors.ErrUnsupported) {
				err = fmt.Errorf("%s; by SSH: %w", problem.Of(apiErr).Cause, err)
			}
			return bySSH, err
		})
	}
}

func (m Machine) askBySSH(ctx context.Context, part string) ([]byte, error) {
	ssh := exec.CommandContext(ctx, "ssh", slices.Concat([]string{"-o", "BatchMode=yes", "-o", "ConnectTimeout=20"}, m.SSH, []string{"sh -s " + part})...)
	ssh.Stdin, ssh.WaitDelay = strings.NewReader(nodeScript), time.Second
	text, err := command.Output(ssh)
	if err != nil { // Its first line is the command.
		_, said, _ := strings.Cut(err.Error(), "\n")
		err = errors.New(cmp.Or(strings.TrimSpace(said), err.Error()))
	}
	return []byte(text), err
}

// fetch adds a file in the background.
func (c *collector) fetch(ctx context.Context, name string, read func(context.Context) ([]byte, error)) {
	c.work.Go(func() error {
		ctx, cancel := context.WithTimeout(ctx, itemTimeout)
		defer cancel()
		if data, err := read(ctx); err == nil {
			c.add(name, data)
		} else if !errors.Is(err, errors.ErrUnsupported) {
			c.miss(name, err)
		}
		return nil
	})
}

func (c *collector) miss(what string, cause error) {
	sentence := strings.Join(strings.Fields(string(c.scrubber.Scrub([]byte(cause.Error())))), " ")
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.result.Missing = append(c.result.Missing, fmt.Sprintf("%s: %.300s", what, sentence))
}

func (c *collector) add(name string, data []byte) {
	data = c.scrubber.Scrub(data) // before the cut, which could halve a secret
	data = data[max(0, len(data)-maxItem):]
	c.mutex.Lock()
	defer c.mutex.Unlock()
	err := c.archive.WriteHeader(&tar.Header{Name: TopFolder + name, Size: int64(len(data)), Mode: 0o600, ModTime: time.Now()})
	if err == nil {
		_, err = c.archive.Write(data)
	}
	c.failure = cmp.Or(c.failure, err)
	c.result.Files++
}
