package clusterdir

import (
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func TestSitesShareManifestsChartsAndTheReleaseKey(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var sites []*Cluster
	for _, dir := range []string{"sites/berlin", "sites/porto"} {
		settings, err := NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"})
		must(t, err)
		made, err := InitWith(dir, settings, Options{Shared: "shared"})
		must(t, err)
		sites = append(sites, made)
	}
	writeFiles(t, ".", map[string]string{
		"shared/manifests/all.yaml":       "{apiVersion: v1, kind: ConfigMap, metadata: {name: all}}",
		"shared/charts.toml":              "[[charts]]\nname = 'shop'\nsource = 'shop'\nsite_values = ['shop.yaml']",
		"shared/shop/Chart.yaml":          "{apiVersion: v2, name: shop, version: 1.0.0}",
		"shared/shop/values.yaml":         "town: anywhere",
		"shared/shop/templates/town.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{.Values.town}} }}",
		"sites/porto/shop.yaml":           "town: porto",
	})
	var keys []ed25519.PublicKey
	for i, town := range []string{"anywhere", "porto"} {
		spec, err := sites[i].Spec()
		must(t, err)
		if names := namesIn(spec); !strings.Contains(names, "all") || !strings.Contains(names, town) {
			t.Errorf("%s has %s", sites[i].Dir(), names)
		}
		path, err := sites[i].ReleaseKeyPath()
		if home := ReleasesHome(sites[i].Dir()); err != nil || filepath.Base(home) != "shared" || path != filepath.Join(home, "secrets/release.key") {
			t.Errorf("its releases are in %s, and its key is %s (%v)", home, path, err)
		}
		first, err := sites[i].readReleaseKeys(releaseKeysFile)
		next, rotateErr := sites[i].RotateReleaseKey(clusterspec.ReleaseKeys{})
		must(t, errors.Join(err, rotateErr))
		keys = append(keys, first[0], next)
	}
	if !keys[0].Equal(keys[2]) || !keys[1].Equal(keys[3]) || keys[0].Equal(keys[1]) {
		t.Error("want one key for both sites before the rotation, and another after it")
	}

	writeFiles(t, ".", map[string]string{"sites/porto/manifests/own.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: all}}"})
	_, err := sites[1].Spec()
	wantError(t, err, "all.yaml", "own.yaml")
	must(t, os.Rename("shared", "moved"))
	_, err = sites[0].Spec()
	wantError(t, err, "not a shared folder")
}
