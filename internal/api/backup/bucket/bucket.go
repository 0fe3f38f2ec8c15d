// Package bucket keeps a cluster's backups in S3.
package bucket

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/scrub"
)

const (
	// Place is the backup.Backup.Place of all that is in a bucket.
	Place = "S3"
	// partSize bounds the memory that an upload takes.
	partSize = 16 << 20
)

// Bucket is one cluster's folder in a bucket.
type Bucket struct {
	client       *minio.Client
	name, prefix string
	settings     clusterspec.S3
}

// Open asks no server yet. The Spec's CA bundle is trusted beside the machine's own CAs.
func Open(spec clusterspec.Spec) (*Bucket, error) {
	settings := spec.Backups.S3
	address, err := url.Parse(settings.URL)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	roots.AppendCertsFromPEM([]byte(spec.CABundle))
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.ResponseHeaderTimeout = &tls.Config{RootCAs: roots}, time.Minute
	client, err := minio.New(address.Host, &minio.Options{
		Creds: credentials.NewStaticV4(settings.AccessKey, settings.SecretKey, ""), Secure: address.Scheme == "https",
		Region: settings.Region, Transport: transport, MaxRetries: 2,
	})
	name, prefix, _ := strings.Cut(strings.TrimPrefix(address.Path, "/"), "/")
	return &Bucket{client, name, path.Join(prefix, spec.Cluster.Name) + "/", settings}, err
}

// List returns the backups, oldest first.
func (b *Bucket) List(ctx context.Context) (all []backup.Backup, _ error) {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, b.explain(object.Err)
		}
		if found, ok := backup.Parse(strings.TrimPrefix(object.Key, b.prefix)); ok {
			found.Size, found.Place = object.Size, Place
			all = append(all, found)
		}
	}
	return all, ctx.Err()
}

// Put stores a backup. The server checks each part against its digest.
func (b *Bucket) Put(ctx context.Context, made backup.Backup, content io.Reader) error {
	_, err := b.client.PutObject(ctx, b.name, b.prefix+made.Name, content, made.Size, minio.PutObjectOptions{SendContentMd5: true, PartSize: partSize})
	return b.explain(err)
}

// Get returns a backup's content.
func (b *Bucket) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	content, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	return content, b.explain(err)
}

// Remove deletes a backup.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	return b.explain(b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}

// explain takes the keys out, since a server may quote them.
func (b *Bucket) explain(err error) error {
	if err == nil {
		return nil
	}
	cause := scrub.New([][]byte{[]byte(b.settings.AccessKey), []byte(b.settings.SecretKey)}).Scrub([]byte(err.Error()))
	return problem.Errorf("%s: %.300s", b.settings.URL, bytes.TrimRight(cause, ".")).WithRemedy("check the bucket, and [backups.s3] in cluster.toml")
}
