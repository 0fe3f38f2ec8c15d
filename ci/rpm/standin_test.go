//go:build integration

package rpm

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// TestMain lets this program stand in for osbuild or its solver, by the name that it is called.
func TestMain(m *testing.M) {
	standIn := map[string]func() error{"osbuild": standInOsbuild, "solver": fixtureSolver}[filepath.Base(os.Args[0])]
	if standIn == nil {
		os.Exit(m.Run())
	}
	if err := standIn(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func standIn(t *testing.T, name string) string {
	self, err := os.Executable()
	link := filepath.Join(t.TempDir(), name)
	must(t, errors.Join(err, os.Symlink(self, link)))
	return link
}

type solverRepository struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	BaseURLs []string `json:"baseurl,omitempty"`
	Metalink string   `json:"metalink,omitempty"`
	Keys     []string `json:"gpgkey,omitempty"`
	Check    bool     `json:"gpgcheck"`
}

type solvedPackage struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	Release    string `json:"release"`
	Arch       string `json:"arch"`
	Repository string `json:"repo_id"`
	Location   string `json:"location"`
	Checksum   struct {
		Algorithm string `json:"algorithm"`
		Value     string `json:"value"`
	} `json:"checksum"`
}

// fixtureSolver gives a fixture, and no real package list: one made-up package for each name that is asked for.
func fixtureSolver() error {
	var request struct {
		Arguments struct {
			Repos        []solverRepository
			Transactions []struct {
				Specs []string `json:"package-specs"`
			}
		}
	}
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	reply := struct {
		Solver       string                      `json:"solver"`
		Transactions [][]solvedPackage           `json:"transactions"`
		Repos        map[string]solverRepository `json:"repos"`
	}{Solver: "fixture", Repos: map[string]solverRepository{}}
	seen := map[string]bool{}
	for _, transaction := range request.Arguments.Transactions {
		packages := []solvedPackage{}
		for _, name := range transaction.Specs {
			if seen[name] {
				continue
			}
			repos := request.Arguments.Repos
			repo := repos[slices.IndexFunc(repos, func(r solverRepository) bool { return (r.Name == "site") == (name == sitePackage) })]
			pkg := solvedPackage{Name: name, Version: "1", Release: "1.fixture", Arch: "x86_64", Repository: repo.ID, Location: "fixture/" + name + ".rpm"}
			pkg.Checksum.Algorithm, pkg.Checksum.Value = "sha256", fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
			seen[name], reply.Repos[repo.ID], packages = true, repo, append(packages, pkg)
		}
		reply.Transactions = append(reply.Transactions, packages)
	}
	return json.NewEncoder(os.Stdout).Encode(reply)
}

const (
	// actVariable tells the stand-in to "fail" or to "hang" in the pipeline os, or to be "old".
	actVariable   = "STAND_IN_ACT"
	standInCommit = "5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed"
)

// monitor writes records as osbuild's JSONSeqMonitor does, which gives a context in full only once.
type monitor struct {
	out             io.Writer
	pipeline, stage string
	seen            map[string]bool
}

func (m *monitor) say(origin, message, more string) {
	id := origin + m.pipeline + m.stage
	context := fmt.Sprintf(`{"id": %q}`, id)
	if !m.seen[id] {
		m.seen[id], context = true, fmt.Sprintf(`{"id": %q, "origin": %q, "pipeline": {"name": %q, "stage": {"name": %q}}}`, id, origin, m.pipeline, m.stage)
	}
	fmt.Fprintf(m.out, "\x1e"+`{"message": %q, "context": %s, "progress": {"total": 9, "done": 1, "progress": {"total": 4, "done": 2}}%s}`+"\n",
		message, context, more)
}

func standInOsbuild() error {
	if slices.Equal(os.Args[1:], []string{"--version"}) {
		version := "999"
		if os.Getenv(actVariable) == "old" {
			version = "146"
		}
		_, err := fmt.Println("osbuild", version)
		return err
	}
	flags := flag.NewFlagSet("osbuild", flag.ExitOnError)
	store, output, export := flags.String("store", "", ""), flags.String("output-directory", "", ""), flags.String("export", "", "")
	kind, descriptor := flags.String("monitor", "", ""), flags.Uint("monitor-fd", 1, "")
	_, _ = flags.String("cache-max-size", "", ""), flags.String("checkpoint", "", "")
	var m manifest
	if err := errors.Join(flags.Parse(os.Args[1:]), json.NewDecoder(os.Stdin).Decode(&m)); err != nil || *kind != "JSONSeqMonitor" {
		return fmt.Errorf("the monitor is %q: %w", *kind, err)
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	for checksum, item := range m.Sources.Inline.Items {
		data, err := base64.StdEncoding.DecodeString(item.Data)
		if err := errors.Join(err, put(filepath.Join(*store, "sources/org.osbuild.files", checksum), string(data))); err != nil {
			return err
		}
	}
	events := &monitor{out: os.NewFile(uintptr(*descriptor), "monitor"), seen: map[string]bool{}}
	for _, p := range m.Pipelines {
		events.pipeline, events.stage = p.Name, ""
		events.say("osbuild.monitor", "Starting pipeline "+p.Name, "")
		for _, s := range p.Stages {
			events.stage = s.Type
			events.say("osbuild.monitor", "Starting module "+s.Type, "")
			events.say("org.osbuild", "working\n", "")
			switch act := os.Getenv(actVariable); {
			case p.Name == "os" && act == "fail":
				log := "the first line\n" + strings.Repeat("more\n", 20000) + "no space for glibc\n"
				events.say("osbuild.monitor", "Finished module "+s.Type, fmt.Sprintf(`, "result": {"name": %q, "success": false, "output": %q}`, s.Type, log))
				return errors.New("failed")
			case p.Name == "os" && act == "hang":
				select {
				case <-interrupted:
					time.Sleep(200 * time.Millisecond) // It has things to unmount.
					return errors.Join(errors.New("aborted"), put(filepath.Join(filepath.Dir(os.Getenv("STAND_IN")), "tidied"), ""))
				case <-time.After(time.Minute):
					return errors.New("no interrupt has come")
				}
			}
			metadata := map[string]string{"org.osbuild.ostree.commit": `, "metadata": {"compose": {"ostree-commit": "` + standInCommit + `"}}`}[s.Type]
			events.say("osbuild.monitor", "Finished module "+s.Type, fmt.Sprintf(`, "result": {"name": %q, "success": true}%s`, s.Type, metadata))
			if name := s.writes(); p.Name == *export && name != "" {
				if err := put(filepath.Join(*output, p.Name, name), standInCommit+"\n"); err != nil {
					return err
				}
			}
		}
		events.say("osbuild.monitor", "Finished pipeline "+p.Name, "")
	}
	return nil
}

// writes names the file that the real stage would make.
func (s stage) writes() string {
	var options struct{ Filename, Ref string }
	_ = json.Unmarshal(s.Options, &options) // Other stages have other shapes.
	if s.Type == "org.osbuild.ostree.commit" {
		return "repo/refs/heads/" + options.Ref
	}
	return options.Filename
}

func put(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}
