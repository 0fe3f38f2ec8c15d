package publish

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/progress"
)

// maxParallelDeltas bounds memory: one delta may take a gigabyte.
const maxParallelDeltas = 3

// Tools returns the build tools' tree. It is called only if there is work for them.
type Tools func(context.Context) (string, error)

// Request says what to release.
type Request struct {
	// Repo is the repository's folder, and Builds are ostree outputs.
	Repo   string
	Builds []string
	Key    ed25519.PrivateKey
	// Replaces names blueprints whose nodes take the release too.
	Replaces []string
	// Deltas is how many earlier releases get one.
	Deltas int
	Tools  Tools
}

// Made is the release of one build.
type Made struct {
	release.Release
	// Unchanged says that the build was its blueprint's newest release already.
	Unchanged bool `json:"unchanged,omitempty"`
}

// draft is a release that is being made.
type draft struct {
	release.Release
	build    string
	packages []image.Package
	// outline is that of a sealed build's boot image.
	outline []byte
	earlier []release.Release
}

type maker struct {
	Request
	tools   string
	index   release.Index
	display *progress.Display
}

// Create adds builds to a repository, under one new number. After an error the index is as it was.
func Create(ctx context.Context, request Request, display *progress.Display) ([]Made, error) {
	drafts, err := readBuilds(request)
	if err != nil {
		return nil, err
	}
	m := maker{Request: request, display: display}
	if m.Repo, err = filepath.Abs(m.Repo); err != nil {
		return nil, err
	}
	index, unlock, err := openForWriting(ctx, request.Repo)
	if err != nil {
		return nil, err
	}
	defer unlock()
	m.index = index
	var made []Made
	drafts = slices.DeleteFunc(drafts, func(d *draft) bool {
		last, unchanged := m.place(d, index)
		if unchanged {
			made = append(made, Made{last, true})
		}
		return unchanged
	})
	if len(drafts) == 0 {
		return made, nil
	}
	if err := m.fill(ctx, drafts); err != nil {
		return nil, err
	}
	for _, d := range drafts {
		signed, err := release.Sign(d.Release, m.Key)
		if err != nil {
			return nil, err
		}
		index.Releases, made = append(index.Releases, signed), append(made, Made{Release: signed.Release})
	}
	if err := command.Run(ctx, "sync", "--file-system", "--", m.Repo); err != nil {
		return nil, err
	}
	return made, writeIndex(m.Repo, index)
}

func readBuilds(request Request) (drafts []*draft, err error) {
	var problems problem.List
	for _, path := range request.Builds {
		info, _, err := image.Read(path)
		described := info.Image
		switch {
		case err != nil:
			problems.Add(err)
		case info.Format != image.OSTree || !release.IsDigest(info.Commit):
			problems.Add(problem.Problem{File: path, Cause: "its format is " + info.Format + ", and a release is made of ostree's",
				Remedy: "build it with --format=ostree and the same blueprint and lock, which gives the same commit"})
		case slices.ContainsFunc(drafts, func(d *draft) bool {
			return d.Role == described.Role && d.Arch == described.Arch && (d.Name == described.Name || len(request.Replaces) > 0)
		}):
			problems.Add(problem.Problem{File: path, Cause: "another of these builds is for the same nodes", Remedy: "release them one after the other"})
		default:
			build, err := filepath.Abs(path)
			problems.Add(err)
			drafts = append(drafts, &draft{build: build, packages: info.Packages, Release: release.Release{
				Role: described.Role, Name: described.Name, Label: described.Release, Distro: described.Distro, Arch: described.Arch,
				Kubernetes: described.Kubernetes, Etcd: described.EtcdTag, Created: described.Created, Commit: info.Commit,
				ManagesKeys: described.ManagesKeys,
			}})
			problems.Add(drafts[len(drafts)-1].readBootImage(info.SealingKey))
		}
	}
	// An agent from before arm64 takes the first build of its role.
	slices.SortStableFunc(drafts, func(a, b *draft) int { return strings.Compare(a.Arch, b.Arch) })
	return drafts, problems.Err()
}

func (d *draft) readBootImage(sealingKey string) (err error) {
	if sealingKey == "" {
		return nil
	}
	if d.outline, err = textfile.ReadBytes(filepath.Join(d.build, image.BootImageFile), release.MaxBootImageOutline); err != nil {
		return problem.Problem{File: d.build, Cause: "this sealed build has no " + image.BootImageFile + " that can be read", Remedy: "build it again"}
	}
	d.BootImage = release.BootImage{SealingKey: sealingKey, SHA256: fmt.Sprintf("%x", sha256.Sum256(d.outline))}
	return nil
}

// place gives a draft its number, and finds the releases that its nodes may be running.
func (m maker) place(d *draft, index release.Index) (last release.Release, unchanged bool) {
	before, found := index.For(d.OS(), index.Newest())
	d.Sequence, d.Published = index.Newest()+1, time.Now().UTC().Truncate(time.Second)
	d.Replaces = slices.Clone(m.Replaces)
	if before.Name == d.Name {
		d.Replaces = append(d.Replaces, before.Replaces...)
	}
	d.Replaces = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(d.Replaces))), func(name string) bool { return name == d.Name })
	for _, other := range slices.Backward(index.Releases) {
		known := slices.ContainsFunc(d.earlier, func(r release.Release) bool { return r.Commit == other.Commit })
		if len(d.earlier) < m.Deltas && d.IsFor(other.OS()) && other.Commit != d.Commit && !known && other.Distro == d.Distro &&
			other.OS().CheckDataMoves(d.OS()) == nil {
			if _, intact := m.signedDelta(other.Commit, d.Commit); !intact {
				m.display.Notice(fmt.Sprintf("the %s delta from %s is damaged or missing, and is left out: a new one would not be the one that was signed", d.Role, other))
				continue
			}
			d.earlier = append(d.earlier, other.Release)
		}
	}
	sameKey := before.Verify(m.Key.Public().(ed25519.PublicKey)) == nil && before.BootImage.SealingKey == d.BootImage.SealingKey
	damaged := slices.ContainsFunc(before.Deltas, func(delta release.Delta) bool {
		_, intact := m.signedDelta(delta.From, before.Commit)
		return !intact
	})
	return before.Release, found && sameKey && !damaged && before.Commit == d.Commit && slices.Equal(before.Replaces, d.Replaces)
}

func (m *maker) fill(ctx context.Context, drafts []*draft) (err error) {
	if m.tools, err = m.Tools(ctx); err != nil {
		return err
	}
	defer func() {
		lists, _ := filepath.Glob(filepath.Join(m.Repo, filesPath("*")))
		for _, list := range lists {
			_ = os.Remove(list)
		}
	}()
	files := map[string][]file{}
	for _, d := range drafts {
		if err := m.display.Step("Adding the "+image.BaseName(d.Role, d.Arch)+" commit", func() error { return m.addCommit(ctx, d, files) }); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.NumCPU(), maxParallelDeltas))
	for _, d := range drafts {
		d.Deltas = make([]release.Delta, len(d.earlier))
		for i, from := range d.earlier {
			group.Go(func() error {
				return m.display.Step(fmt.Sprintf("Making the %s delta from %s", image.BaseName(d.Role, d.Arch), from), func() (err error) {
					d.Deltas[i], err = m.makeDelta(ctx, from.Commit, d.Commit)
					d.Deltas[i].Room = room(files[d.Commit], files[from.Commit])
					return err
				})
			})
		}
	}
	return group.Wait()
}

// addCommit also lists, into files, the commit's own and those of its earlier releases.
func (m *maker) addCommit(ctx context.Context, d *draft, files map[string][]file) error {
	objects, size, err := objectsOf(d.build)
	if err == nil {
		err = task{Import: true, Commit: d.Commit}.run(ctx, m.tools, m.Repo, d.build)
	}
	if err != nil {
		return fmt.Errorf("cannot take the commit from %s, so build it again: %w", d.build, err)
	}
	if files[d.Commit], err = readList[file](ctx, release.Source(m.Repo), filesPath(d.Commit)); err != nil {
		return err
	}
	for _, earlier := range d.earlier {
		if err = (task{Commit: earlier.Commit}).run(ctx, m.tools, m.Repo, ""); err == nil {
			files[earlier.Commit], err = readList[file](ctx, release.Source(m.Repo), filesPath(earlier.Commit))
		}
		if err != nil {
			return fmt.Errorf("cannot read %s, so copy the repository again or give --deltas 0: %w", earlier, err)
		}
	}
	d.Whole, d.BootSize = release.Cost{Download: size, Room: room(files[d.Commit], nil)}, bootSize(files[d.Commit])
	object, err := os.ReadFile(filepath.Join(m.Repo, release.CommitPath(d.Commit)))
	if err != nil {
		return err
	}
	d.CommitSignature = ed25519.Sign(m.Key, object)
	if _, released := m.index.WithCommit(d.Commit); !released {
		if err := writeFile(m.Repo, release.CommitPath(d.Commit)+"meta", commitMeta(d.CommitSignature)); err != nil {
			return err
		}
	}
	if d.outline != nil {
		if err := writeFile(m.Repo, d.BootImage.Path(), d.outline); err != nil {
			return err
		}
	}
	if err := writeList(m.Repo, packagesPath(d.Commit), d.packages); err != nil {
		return err
	}
	if err := writeList(m.Repo, objectsPath(d.Commit), objects); err != nil {
		return err
	}
	// A ref keeps the commit from 'ostree prune'.
	return writeFile(m.Repo, fmt.Sprintf("refs/heads/releases/%d/%s-%.12s", d.Sequence, d.Role, d.Commit), []byte(d.Commit+"\n"))
}
