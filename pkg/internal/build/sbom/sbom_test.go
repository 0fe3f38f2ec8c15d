package sbom

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/package-url/packageurl-go"
	spdx "github.com/spdx/tools-golang/spdx/v2/v2_3"
	"github.com/spdx/tools-golang/spdxlib"

	"imgbuild/pkg/nodeconfig"
)

func TestDocumentIsValidWholeAndTheSameEachTime(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	hex := strings.Repeat("ab", 32)
	contents := Contents{
		Image: nodeconfig.Image{Name: "shop", Release: "1.2", Arch: "amd64", Created: time.Date(2026, 1, 2, 3, 4, 5, 0, time.FixedZone("", 3600)),
			Containers: []nodeconfig.Container{{Name: "localhost/imgbuild/pause:3.10.1", Digest: "sha256:" + hex},
				{Name: "example.com:5000/app@sha256:" + hex, Digest: "sha256:" + hex}}},
		Commit: "c0ffee",
		Packages: []Package{
			{Type: Deb, Distro: "debian-13", Name: "libstdc++6", Version: "14.2.0-19", Arch: "amd64", Checksum: "sha256:" + hex, Source: "gcc-14"},
			{Type: Deb, Distro: "debian-13", Name: "libstdc-6", Version: "1:2+b1", Arch: "all", Checksum: "sha256:" + hex, Source: "other", SourceVersion: "1:2"},
			{Type: RPM, Distro: "fedora-43", Name: "bash", Epoch: 1, Version: "5.3-1", Arch: "x86_64", Checksum: "sha256:" + hex},
		},
		Programs: []Program{
			{Name: "kubelet", Version: "1.34.3", SHA256: hex, Path: self, Kubernetes: true},
			{Name: "stdlib", SHA256: hex, Path: self},
			{Name: "script", SHA256: hex, Path: "sbom.go"},
		},
	}
	render := func() (text []byte, doc spdx.Document) {
		text, err := SPDX(contents)
		if err == nil {
			err = json.Unmarshal(text, &doc)
		}
		if err == nil {
			err = spdxlib.ValidateDocument(&doc)
		}
		if err != nil {
			t.Fatal(err)
		}
		return text, doc
	}
	text, doc := render()
	if again, _ := render(); !bytes.Equal(text, again) || bytes.Contains(text, []byte(self)) {
		t.Error("the document depends on when or where it is made")
	}
	for _, want := range []string{
		`"OPERATING_SYSTEM"`,
		`"created": "2026-01-02T02:04:05Z"`,
		`pkg:deb/debian/libstdc%2B%2B6@14.2.0-19?arch=amd64&distro=debian-13&upstream=gcc-14"`,
		`built package from: other 1:2"`,
		`pkg:rpm/fedora/bash@5.3-1?arch=x86_64&distro=fedora-43&epoch=1"`,
		`pkg:golang/k8s.io/kubernetes@v1.34.3#cmd/kubelet"`,
		`pkg:golang/stdlib@v1.`,
		`pkg:generic/stdlib@1.`,
		`pkg:oci/pause@sha256`,
		`"name": "example.com:5000/app"`,
	} {
		if count := bytes.Count(text, []byte(want)); count != 1 {
			t.Errorf("%s is there %d times", want, count)
		}
	}
	ids := map[string]bool{}
	for _, pkg := range doc.Packages {
		ids[string(pkg.PackageSPDXIdentifier)] = true
		for _, reference := range pkg.PackageExternalReferences {
			if _, err := packageurl.FromString(reference.Locator); err != nil {
				t.Errorf("%s: %v", reference.Locator, err)
			}
		}
	}
	if len(ids) != len(doc.Packages) {
		t.Error("two packages have one ID")
	}
	contents.Commit = "decaf"
	if _, other := render(); other.DocumentNamespace == doc.DocumentNamespace {
		t.Error("two documents have one namespace")
	}
}
