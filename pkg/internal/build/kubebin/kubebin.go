// Package kubebin gets the Kubernetes programs into the cache: from the project's
// release downloads, from conda-forge or from a directory. Those that come with imgbuild stay where they are.
package kubebin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// The sources, as a lock names them.
const (
	// Bundled programs come with imgbuild. A lock pins their version, and no digest, as another compiler gives other bytes.
	Bundled    = lock.BundledKubernetes
	Upstream   = "upstream"
	CondaForge = "conda-forge"
	Directory  = "directory"
)

// maxProgramSize is about five times the largest program.
const maxProgramSize = 512 << 20

// programs are what a lock pins. It serves both roles.
var programs = []string{
	"kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubeadm", "kubectl", "kubelet",
}

var versionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?$`)

// Request says which programs are wanted.
type Request struct {
	// Version has no leading "v".
	Version string
	// Source is Bundled, Upstream, CondaForge, the path of a directory, or empty for DefaultSource.
	Source string
	// Arch is Go's name for it, such as amd64.
	Arch string
}

// DefaultSource is imgbuild itself for the version that it has, and upstream for the others.
func DefaultSource(version string) string {
	if version == stack.Default().Kubernetes {
		return Bundled
	}
	return Upstream
}

// Resolve stores all the programs in the cache and returns their digests.
func Resolve(ctx context.Context, c *cache.Cache, request Request) (lock.Kubernetes, error) {
	request.Source = cmp.Or(request.Source, DefaultSource(request.Version))
	if request.Source == Bundled {
		return lock.Kubernetes{Version: request.Version, Source: Bundled, Programs: []lock.Program{}}, nil
	}
	wanted := make([]lock.Program, len(programs))
	for i, name := range programs {
		wanted[i].Name = name
	}
	if err := obtain(ctx, c, request, wanted); err != nil {
		return lock.Kubernetes{}, err
	}
	return lock.Kubernetes{Version: request.Version, Source: kindOf(request.Source), Programs: wanted}, nil
}

// Missing names the programs that this release needs, and that a lock lacks. That is all of them
// if they came with an imgbuild that had another version.
func Missing(locked lock.Kubernetes) []string {
	if locked.Source == Bundled && DefaultSource(locked.Version) == Bundled {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(programs), func(name string) bool {
		return slices.ContainsFunc(locked.Programs, func(p lock.Program) bool { return p.Name == name })
	})
}

// Complete adds the missing programs, of the lock's version and from its source.
func Complete(ctx context.Context, c *cache.Cache, locked lock.Kubernetes, request Request) (lock.Kubernetes, error) {
	var wanted []lock.Program
	for _, name := range Missing(locked) {
		wanted = append(wanted, lock.Program{Name: name})
	}
	if len(wanted) == 0 {
		return locked, nil
	}
	if locked.Source == Bundled {
		locked.Source = Upstream
	}
	request, err := lockedRequest(locked, request)
	if err != nil {
		return locked, err
	}
	if err := obtain(ctx, c, request, wanted); err != nil {
		return locked, err
	}
	locked.Programs = slices.Concat(locked.Programs, wanted)
	slices.SortFunc(locked.Programs, func(a, b lock.Program) int { return strings.Compare(a.Name, b.Name) })
	return locked, nil
}

// Fetch returns the path in the cache of each named program, or of all when none is named.
// It is not for Bundled ones.
// The files are not executable. Only those that the cache lacks are taken from the lock's
// source; request gives the architecture and a directory's path.
func Fetch(ctx context.Context, c *cache.Cache, locked lock.Kubernetes, request Request, names ...string) (map[string]string, error) {
	if len(names) == 0 {
		names = programs
	}
	var wanted, missing []lock.Program
	for _, name := range names {
		i := slices.IndexFunc(locked.Programs, func(p lock.Program) bool { return p.Name == name && p.SHA256 != "" })
		if i < 0 {
			return nil, problem.Errorf("the lock has no digest for %s", name).WithRemedy("run 'imgbuild lock --update'")
		}
		wanted = append(wanted, locked.Programs[i])
		if _, ok := c.Blob(locked.Programs[i].SHA256); !ok {
			missing = append(missing, locked.Programs[i])
		}
	}
	if len(missing) > 0 {
		request, err := lockedRequest(locked, request)
		if err != nil {
			return nil, err
		}
		if err := obtain(ctx, c, request, missing); err != nil {
			return nil, err
		}
	}
	paths := map[string]string{}
	for _, program := range wanted {
		path, ok := c.Blob(program.SHA256)
		if !ok {
			return nil, problem.Errorf("%s has vanished from the cache", program.Name).WithRemedy("try again")
		}
		paths[program.Name] = path
	}
	return paths, nil
}

func kindOf(source string) string {
	if source == "" || source == Bundled || source == Upstream || source == CondaForge {
		return source
	}
	return Directory
}

func lockedRequest(locked lock.Kubernetes, request Request) (Request, error) {
	request.Version = locked.Version
	switch locked.Source {
	case Upstream, CondaForge:
		request.Source = locked.Source
	case Directory:
		if kindOf(request.Source) != Directory {
			return Request{}, problem.New("the lock's Kubernetes programs came from a directory",
				"name it as kubernetes.source in the blueprint, or run 'imgbuild lock --update'")
		}
	default:
		return Request{}, problem.Errorf("the lock names an unknown Kubernetes source, %q", locked.Source).WithRemedy("run 'imgbuild lock --update'")
	}
	return request, nil
}

// obtain stores the wanted programs as blobs. It enforces the digests that are set, and
// sets the others.
func obtain(ctx context.Context, c *cache.Cache, request Request, wanted []lock.Program) error {
	if !versionPattern.MatchString(request.Version) {
		return problem.Errorf("%q is not a Kubernetes version", request.Version).WithRemedy("write kubernetes.version like %s", stack.Default().Kubernetes)
	}
	if !slices.Contains(cpuarch.Names, request.Arch) {
		return fmt.Errorf("there are no Kubernetes programs for the architecture %q", request.Arch)
	}
	switch request.Source {
	case Upstream:
		return fromUpstream(ctx, c, request, wanted)
	case CondaForge:
		return fromConda(ctx, c, request, wanted)
	default:
		return fromDirectory(ctx, c, request, request.Source, wanted)
	}
}

func store(c *cache.Cache, content io.Reader, program *lock.Program, origin string) error {
	digest, err := c.PutBlob(content, program.SHA256)
	if mismatch, ok := errors.AsType[*cache.MismatchError](err); ok {
		return notAsLocked(*program, origin, mismatch.Got)
	}
	program.SHA256 = digest
	return err
}

func notAsLocked(program lock.Program, origin, got string) error {
	return problem.Errorf("%s from %s has SHA-256 %s, and the lock says %s", program.Name, origin, got, program.SHA256).
		WithRemedy("if you trust the change, run 'imgbuild lock --update'")
}
