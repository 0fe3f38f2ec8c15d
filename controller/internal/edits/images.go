package edits

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/kube/kubeclient"
)

// withImagesOf returns the images of the edits, and those of the site that have other names.
func withImagesOf(edits stickedits.Edits, running []clusterspec.Image) []clusterspec.Image {
	return slices.Concat(edits.Images, slices.DeleteFunc(slices.Clone(running), func(old clusterspec.Image) bool {
		return slices.ContainsFunc(edits.Images, func(image clusterspec.Image) bool { return image.Name == old.Name })
	}))
}

// lacksImages fails while a node that runs has yet to report them.
func lacksImages(cluster *view.View, images []clusterspec.Image) error {
	for _, node := range view.List[*corev1.Node](cluster.Nodes) {
		if report := clusterstate.ReportIn(node.Annotations); kubeclient.IsReady(*node) && report.TakesOrders && report.Images != clusterspec.DigestOfImages(images) {
			return errors.New(node.Name + " lacks an image")
		}
	}
	return nil
}

// pruneArchives deletes those of other images that are older than age. What it cannot delete costs only room.
func pruneArchives(images []clusterspec.Image, age time.Duration) {
	entries, _ := os.ReadDir(stickedits.ImageDir)
	for _, entry := range entries {
		isWanted := slices.ContainsFunc(images, func(image clusterspec.Image) bool { return stickedits.ArchiveName(image.SHA256) == entry.Name() })
		if info, err := entry.Info(); err == nil && !isWanted && time.Since(info.ModTime()) >= age {
			_ = os.Remove(filepath.Join(stickedits.ImageDir, entry.Name()))
		}
	}
}
