package container

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/blueprint"
)

func (im importer) fromRegistry(ctx context.Context, wanted blueprint.Container, lockedDigest string) (digests, error) {
	found, done, err := lookUp(ctx, wanted, lockedDigest, im.registries)
	if err != nil {
		return digests{}, err
	}
	defer done()
	image, err := im.imageOf(found)
	if err != nil {
		return digests{}, err
	}
	return im.storeChosen(ctx, image, found.Descriptor)
}

// lookUp asks for a manifest as a node would: first the mirrors, and then the registry. The function closes the connections.
func lookUp(ctx context.Context, wanted blueprint.Container, lockedDigest string, registries []clusterspec.Registry) (*remote.Descriptor, func(), error) {
	source, err := parseName(wanted.Source)
	if err != nil {
		return nil, nil, err
	}
	own, listed := RegistryAt(reference.Domain(source), registries), listingFor(source, registries)
	var failures error
	for _, text := range listed.Mirrors {
		mirror, urlErr := url.Parse(text)
		if urlErr != nil {
			return nil, nil, urlErr
		}
		server := RegistryAt(mirror.Host, registries)
		server.CA += listed.CA
		copied, err := parseName(mirror.Host + strings.TrimPrefix(mirror.Path, "/v2") + strings.TrimPrefix(source.String(), reference.Domain(source)))
		if err == nil {
			found, done, askErr := ask(ctx, copied, lockedDigest, server, mirror.Scheme == "http")
			if askErr == nil {
				return found, done, nil
			}
			err = askErr
		}
		failures = errors.Join(failures, fmt.Errorf("the mirror %s: %w", mirror.Host, err))
	}
	found, done, err := ask(ctx, source, lockedDigest, own, wanted.TLSVerify != nil && !*wanted.TLSVerify)
	if err != nil {
		return nil, nil, errors.Join(failures, err)
	}
	return found, done, nil
}

// listingFor returns the entry that has an image's mirrors.
func listingFor(source reference.Named, registries []clusterspec.Registry) clusterspec.Registry {
	if own := RegistryAt(reference.Domain(source), registries); len(own.Mirrors) > 0 || own.CA != "" {
		return own
	}
	return RegistryAt(clusterspec.AllRegistries, registries)
}

// MirrorsOf returns those that are asked for an image. One of them may have another image under its tag.
func MirrorsOf(image string, registries []clusterspec.Registry) []string {
	source, err := parseName(image)
	if err != nil {
		return nil
	}
	return listingFor(source, registries).Mirrors
}

func ask(ctx context.Context, source reference.Named, lockedDigest string, server clusterspec.Registry, insecure bool) (_ *remote.Descriptor, done func(), _ error) {
	connections := NewTransport(server)
	roundTripper := HTTPSOnly(connections)
	var options []name.Option
	if insecure {
		connections.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
		roundTripper, options = connections, []name.Option{name.Insecure}
	}
	ref, err := remoteReference(source, lockedDigest, options)
	if err != nil {
		return nil, nil, err
	}
	login := remote.WithAuthFromKeychain(logins())
	if server.User != "" {
		login = remote.WithAuth(&authn.Basic{Username: server.User, Password: server.Password})
	}
	roundTripper = &siteServers{next: roundTripper, registry: (&url.URL{Host: reference.Domain(source)}).Hostname()}
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithTransport(roundTripper), login)
	if err != nil {
		connections.CloseIdleConnections()
		return nil, nil, fmt.Errorf("cannot pull it (%w): %s", err, remedyFor(err, lockedDigest != "", server.User != ""))
	}
	return found, connections.CloseIdleConnections, nil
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

func remedyFor(err error, locked, hasCredentials bool) string {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered || answer.StatusCode == http.StatusBadRequest: // what an HTTPS server says to the library's try of HTTP
		return "check the address and the network; for a registry without a trusted certificate, give its ca_file under [[registries]] in cluster.toml, or in a blueprint set tls-verify = false"
	case answer.StatusCode == http.StatusUnauthorized && hasCredentials:
		return "check the name, and the file that credentials names under [[registries]] in cluster.toml"
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return "check the name, and log in with 'docker login' or 'podman login', or give credentials under [[registries]] in cluster.toml"
	case answer.StatusCode == http.StatusNotFound && locked:
		return "the registry no longer has the locked image, so run 'imgbuild lock --update'"
	case answer.StatusCode == http.StatusNotFound:
		return "check the name and the tag"
	default:
		return "try again later"
	}
}
