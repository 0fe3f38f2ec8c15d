package container

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/download"
)

func (im importer) fromRegistry(ctx context.Context, wanted blueprint.Container, lockedDigest string) (digests, error) {
	source, err := parseName(wanted.Source)
	if err != nil {
		return digests{}, err
	}
	connections := download.NewTransport()
	defer connections.CloseIdleConnections()
	var roundTripper http.RoundTripper = httpsOnly{connections}
	var options []name.Option
	if wanted.TLSVerify != nil && !*wanted.TLSVerify {
		connections.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
		roundTripper, options = connections, []name.Option{name.Insecure}
	}
	ref, err := remoteReference(source, lockedDigest, options)
	if err != nil {
		return digests{}, err
	}
	roundTripper = &siteServers{next: roundTripper, registry: (&url.URL{Host: reference.Domain(source)}).Hostname()}
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithTransport(roundTripper), remote.WithAuthFromKeychain(logins()))
	if err != nil {
		return digests{}, fmt.Errorf("cannot pull it (%w): %s", err, remedyFor(err, lockedDigest != ""))
	}
	image, err := im.imageOf(found)
	if err != nil {
		return digests{}, err
	}
	return im.storeChosen(ctx, image, found.Descriptor)
}

func remoteReference(source reference.Named, lockedDigest string, options []name.Option) (name.Reference, error) {
	registry, err := name.NewRegistry(reference.Domain(source), options...)
	if err != nil {
		return nil, err
	}
	repository := registry.Repo(reference.Path(source))
	if lockedDigest != "" {
		return repository.Digest(lockedDigest), nil
	}
	if digested, ok := source.(reference.Digested); ok {
		return repository.Digest(digested.Digest().String()), nil
	}
	return repository.Tag(source.(reference.Tagged).Tag()), nil // parseName gives one or the other
}

func (im importer) imageOf(found *remote.Descriptor) (v1.Image, error) {
	if !found.MediaType.IsIndex() {
		return found.Image()
	}
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return im.choose(index, manifest.Manifests)
}

func remedyFor(err error, locked bool) string {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered || answer.StatusCode == http.StatusBadRequest: // what an HTTPS server says to the library's try of HTTP
		return "check the address and the network; for a registry without a trusted certificate, set tls-verify = false"
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return "check the name, and log in with 'docker login' or 'podman login'"
	case answer.StatusCode == http.StatusNotFound && locked:
		return "the registry no longer has the locked image, so run 'imgbuild lock --update'"
	case answer.StatusCode == http.StatusNotFound:
		return "check the name and the tag"
	default:
		return "try again later"
	}
}

// httpsOnly stops the library from falling back to plain HTTP on private addresses. Like
// Docker, it allows that on this machine.
type httpsOnly struct{ next http.RoundTripper }

func (h httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !isThisMachine(request.URL.Hostname()) {
		return nil, errors.New("plain HTTP is refused without tls-verify = false")
	}
	return h.next.RoundTrip(request)
}

func isThisMachine(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
