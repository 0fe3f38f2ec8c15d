package memberapi

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"strings"

	"imgbuild/internal/api/backup"
)

// The routes for backups and container images. A kubelet that is not revoked may call them too: a backup is encrypted,
// and every node runs the images.
const (
	// RouteBackups returns the backups that the machine can reach, as a list of backup.Backup.
	RouteBackups = "GET /v1/backups"
	// RouteBackup returns the first of those that has the name. The query's "place" picks one.
	RouteBackup = "GET /v1/backups/{name}"
	// RouteReturnBackup takes a worker's copy.
	RouteReturnBackup = "PUT /v1/backups/{name}"
	// RouteImage returns the archive of a clusterspec.Image, by its SHA256.
	RouteImage = "GET /v1/images/{name}"
)

func routeTo(route, name string) string {
	return strings.Replace(route, "{name}", url.PathEscape(name), 1)
}

// Backups calls RouteBackups.
func (c *Client) Backups(ctx context.Context, host string) (all []backup.Backup, err error) {
	body, err := c.read(ctx, host, RouteBackups, nil)
	if err == nil {
		err = json.Unmarshal(body, &all)
	}
	return all, err
}

// Backup calls RouteBackup. place may be empty.
func (c *Client) Backup(ctx context.Context, host, name, place string) (io.ReadCloser, error) {
	return c.call(ctx, host, routeTo(RouteBackup, name)+"?place="+url.QueryEscape(place), nil)
}

// ReturnBackup calls RouteReturnBackup.
func (c *Client) ReturnBackup(ctx context.Context, host, name string, content io.Reader) error {
	_, err := c.read(ctx, host, routeTo(RouteReturnBackup, name), content)
	return err
}

// Image calls RouteImage.
func (c *Client) Image(ctx context.Context, host, sha256 string) (io.ReadCloser, error) {
	return c.call(ctx, host, routeTo(RouteImage, sha256), nil)
}
