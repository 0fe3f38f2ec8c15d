// Package sbom writes an image's bill of materials as SPDX 2.3 JSON. It reads no clock and
// draws no random number, so the same contents give the same bytes.
package sbom

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/package-url/packageurl-go"
	"github.com/spdx/tools-golang/spdx/v2/common"
	spdx "github.com/spdx/tools-golang/spdx/v2/v2_3"

	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

// Suffix is added to the image's name.
const Suffix = ".spdx.json"

// Contents is what an OS is made of. It holds nothing about a site.
type Contents struct {
	Image nodeconfig.Image
	// Commit is the checksum of the ostree commit.
	Commit   string
	Packages []Package
	Programs []Program
	// Version is imgbuild's, if it is known.
	Version string
}

// SPDX returns the document.
func SPDX(contents Contents) ([]byte, error) {
	image := contents.Image
	doc := document{ids: map[string]common.ElementID{}, taken: map[common.ElementID]bool{}, Document: spdx.Document{
		SPDXVersion: spdx.Version, DataLicense: spdx.DataLicense, SPDXIdentifier: "DOCUMENT",
		DocumentName: image.Name + "-" + image.Release,
		CreationInfo: &spdx.CreationInfo{
			Creators: []common.Creator{{CreatorType: "Tool", Creator: strings.TrimSuffix("imgbuild-"+contents.Version, "-")}},
			Created:  image.Created.UTC().Format(time.RFC3339),
		},
	}}
	system := doc.add(doc.SPDXIdentifier, common.TypeRelationshipDescribe, "image", &spdx.Package{
		// The JSON form has an underscore, where the specification's text has a hyphen.
		PackageName: image.Name, PackageVersion: image.Release, PrimaryPackagePurpose: "OPERATING_SYSTEM",
		PackageComment: fmt.Sprintf("A Kubernetes %s on %s for %s, with the ostree commit %s", image.Role, image.Distro, image.Arch, contents.Commit),
	})
	for _, pkg := range contents.Packages {
		doc.contain(system, pkg.Type, pkg.describe())
	}
	for _, program := range contents.Programs {
		modules, err := goModules(program.Path)
		if err != nil {
			return nil, err
		}
		program.Version = cmp.Or(program.Version, versionOfNamesake(program.Name, modules))
		id := doc.contain(system, "program", program.describe())
		for _, module := range modules {
			doc.contain(id, "go", module)
		}
	}
	for _, container := range image.Containers {
		doc.contain(system, "container", describeContainer(container, image.Arch))
	}
	return doc.encode()
}

type document struct {
	spdx.Document
	// ids are by package URL, so that a module of several programs is listed once.
	ids   map[string]common.ElementID
	taken map[common.ElementID]bool
}

func (d *document) contain(parent common.ElementID, kind string, pkg *spdx.Package) common.ElementID {
	return d.add(parent, common.TypeRelationshipContains, kind, pkg)
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9.]+`)

func (d *document) add(parent common.ElementID, relation, kind string, pkg *spdx.Package) common.ElementID {
	var url string
	if len(pkg.PackageExternalReferences) > 0 {
		url = pkg.PackageExternalReferences[0].Locator
	}
	id, listed := d.ids[url]
	if !listed {
		name := kind + "-" + notInID.ReplaceAllString(pkg.PackageName, "-")
		id = common.ElementID(name)
		for n := 2; d.taken[id]; n++ {
			id = common.ElementID(fmt.Sprintf("%s-%d", name, n))
		}
		d.ids[url], d.taken[id] = id, true
		// Where a thing came from is a mirror's address, which is the site's own business.
		pkg.PackageSPDXIdentifier, pkg.PackageDownloadLocation = id, "NOASSERTION"
		pkg.PrimaryPackagePurpose = cmp.Or(pkg.PrimaryPackagePurpose, "LIBRARY")
		d.Packages = append(d.Packages, pkg)
	}
	d.Relationships = append(d.Relationships,
		&spdx.Relationship{RefA: common.DocElementID{ElementRefID: parent}, RefB: common.DocElementID{ElementRefID: id}, Relationship: relation})
	return id
}

// encode names the document by its content, where others take a random name.
func (d *document) encode() ([]byte, error) {
	const unnamed = "urn:uuid:00000000-0000-0000-0000-000000000000"
	d.DocumentNamespace = unnamed
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	if err := encoder.Encode(d.Document); err != nil {
		return nil, err
	}
	return bytes.Replace(text.Bytes(), []byte(unnamed), []byte(uuid.NewSHA1(uuid.NameSpaceURL, text.Bytes()).URN()), 1), nil
}

// packageURL leaves out the qualifiers that are empty.
func packageURL(kind, namespace, name, version string, qualifiers map[string]string) []*spdx.PackageExternalReference {
	url := packageurl.NewPackageURL(kind, namespace, name, version, packageurl.QualifiersFromMap(qualifiers), "")
	_ = url.Qualifiers.Normalize() // The keys are constants.
	return []*spdx.PackageExternalReference{{Category: common.CategoryPackageManager, RefType: common.TypePackageManagerPURL, Locator: url.ToString()}}
}

// checksum takes ALGORITHM:HEX.
func checksum(digest string) []common.Checksum {
	algorithm, value, _ := strings.Cut(digest, ":")
	return []common.Checksum{{Algorithm: common.ChecksumAlgorithm(strings.ToUpper(algorithm)), Value: value}}
}

// Describes says whether the file at path is the document of this commit.
func Describes(path, commit string) bool {
	text, err := textfile.Read(path, 64<<20)
	return err == nil && commit != "" && bytes.Contains(text, []byte("ostree commit "+commit))
}
