package container

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/download"
)

func (im importer) fromRegistry(ctx context.Context, wanted blueprint.Container, lockedDigest string) (v1.Hash, error) {
	source, err := parseName(wanted.Source)
	if err != nil {
		return v1.Hash{}, err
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
		return v1.Hash{}, err
	}
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithTransport(roundTripper), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return v1.Hash{}, fmt.Errorf("cannot pull it (%w): %s", err, remedyFor(err, lockedDigest != ""))
	}
	image, err := im.imageOf(found)
	if err != nil {
		return v1.Hash{}, err
	}
	return im.storeImage(ctx, image)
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
	host := request.URL.Hostname()
	if request.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, errors.New("plain HTTP is refused")
	}
	return h.next.RoundTrip(request)
}
