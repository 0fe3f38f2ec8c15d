package upgrade

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

var testKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// controlPlaneRelease takes its versions as "KUBERNETES ETCD".
func controlPlaneRelease(sequence int, versions string) release.Release {
	kubernetes, etcd, _ := strings.Cut(versions, " ")
	return release.Release{Sequence: sequence, Role: nodeconfig.ControlPlane, Name: "controlplane", Kubernetes: kubernetes, Etcd: etcd + "-0",
		Commit: fmt.Sprintf("%064d", sequence)}
}

// repositoryOf numbers its releases from 11.
func repositoryOf(t *testing.T, versions ...string) release.Source {
	var index release.Index
	for i, one := range versions {
		signed, err := release.Sign(controlPlaneRelease(11+i, one), testKey)
		testneed.Must(t, err)
		index.Releases = append(index.Releases, signed)
	}
	dir := t.TempDir()
	text, err := index.Encode()
	testneed.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, release.IndexFile), text, 0o644)))
	return release.Source(dir)
}

func controlPlanesOn(versions ...string) *Cluster {
	c := &Cluster{}
	for i, one := range versions {
		running := controlPlaneRelease(i+1, one).OS()
		c.nodes = append(c.nodes, node{name: fmt.Sprint("cp", i+1), role: nodeconfig.ControlPlane, ready: true, kubelet: running.Kubernetes,
			report: clusterstate.NodeRelease{Running: running, Keys: []string{release.KeyID(testKey.Public().(ed25519.PublicKey))}}})
	}
	return c
}

func TestThePathNamesEachReleaseAndItsCommand(t *testing.T) {
	const old, pin, apply = "1.34.3 3.5.16", "imgbuild lock --update kubernetes=", "imgbuild upgrade apply --release "
	for _, test := range []struct {
		cluster *Cluster
		repo    release.Source
		want    []string
	}{
		{controlPlanesOn(old), release.Source(t.TempDir()), []string{pin + "1.35.12", pin + "1.36.8", pin + "1.37.3"}},
		{controlPlanesOn("1.35.2 3.5.37", old), repositoryOf(t, "1.35.2 3.5.37"), []string{apply + "11", pin + "1.36.8", pin + "1.37.3"}},
		// The first has an etcd that leads nowhere, and the second is out of turn.
		{controlPlanesOn(old), repositoryOf(t, "1.35.2 3.5.16", "1.37.3 3.7.5"), []string{pin + "1.35.12", pin + "1.36.8", pin + "1.37.3"}},
		{controlPlanesOn("1.35.2 3.5.16"), repositoryOf(t), []string{pin + "1.35.2", pin + "1.36.8", pin + "1.37.3"}},
		{controlPlanesOn("1.37.1 3.7.1"), repositoryOf(t), nil},
	} {
		var got []string
		for _, step := range test.cluster.Path(t.Context(), test.repo) {
			got = append(got, step.Command)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestAPlanTakesNoStepThatEtcdOrTheTableForbids(t *testing.T) {
	for _, test := range []struct {
		cluster       *Cluster
		release, want string
	}{
		{controlPlanesOn("1.35.2 3.5.16"), "1.36.8 3.6.18", "cp1: etcd 3.6 needs 3.5.32"},
		{controlPlanesOn("1.35.2 3.5.37", "1.35.2 3.5.16"), "1.36.8 3.6.18", "cp2 keeps cp1 from moving"},
		{controlPlanesOn("1.35.2 3.5.16"), "1.36.8 3.5.16", "Kubernetes 1.36 needs etcd 3.6"},
		{controlPlanesOn("1.37.3 3.7.5"), "1.38.0 3.7.5", "Kubernetes 1.38.0 is too new"},
	} {
		_, err := test.cluster.Plan(t.Context(), repositoryOf(t, test.release), Choice{Wave: "1", Nodes: []string{"cp1"}})
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
