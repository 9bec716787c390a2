package userdata

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// readMIME reads the flags last, because to a kubelet they beat its file.
func (s *settings) readMIME(text string) error {
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil {
		return err
	}
	flags, err := s.readPart(message.Header, message.Body)
	if err != nil {
		return err
	}
	return s.readScript(flags)
}

// readPart applies a part's NodeConfigs, and returns its scripts and flags.
func (s *settings) readPart(header mail.Header, body io.Reader) (flags string, err error) {
	mediaType, parameters, err := mime.ParseMediaType(cmp.Or(header.Get("Content-Type"), "text/plain"))
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(mediaType, "multipart/") {
		return s.readParts(multipart.NewReader(body, parameters["boundary"]))
	}
	if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	content, err := io.ReadAll(body)
	if err != nil || mediaType != "application/node.eks.aws" {
		return string(content), err
	}
	return s.readNodeConfig(content)
}

func (s *settings) readParts(parts *multipart.Reader) (string, error) {
	var flags []string
	for {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) && len(flags) > 0 {
			return strings.Join(flags, "\n"), nil
		}
		if err != nil {
			return "", err
		}
		more, err := s.readPart(mail.Header(part.Header), part)
		if err != nil {
			return "", err
		}
		flags = append(flags, more)
	}
}

func (s *settings) readNodeConfig(content []byte) (flags string, err error) {
	var document struct {
		Spec struct {
			Instance struct{ LocalStorage struct{ Strategy string } }
			Kubelet  struct {
				Flags  []string
				Config struct {
					MaxPods, PodsPerCore                       int
					KubeReserved, SystemReserved, EvictionHard map[string]string
					RegisterWithTaints                         []corev1.Taint
				}
			}
		}
	}
	if err := yaml.Unmarshal(content, &document); err != nil {
		return "", fmt.Errorf("NodeConfig: %w", err)
	}
	config := document.Spec.Kubelet.Config
	s.overlay(config.MaxPods, config.KubeReserved, config.SystemReserved, config.EvictionHard)
	s.Kubelet.PodsPerCore = cmp.Or(config.PodsPerCore, s.Kubelet.PodsPerCore)
	if config.RegisterWithTaints != nil {
		s.Taints = config.RegisterWithTaints
	}
	if strategy := document.Spec.Instance.LocalStorage.Strategy; strategy != "" {
		s.RAID0 = strategy == "RAID0"
	}
	return strings.Join(document.Spec.Kubelet.Flags, " "), nil
}
