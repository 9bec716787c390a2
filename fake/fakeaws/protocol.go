package fakeaws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/fleetpack/fleetpack/fake/internal/query"
)

// handler does an action's work under the account's lock. Its output is encoded
// after the lock is released, so the account never writes through a pointer or
// slice that it has handed out: it replaces them.
type handler[Input, Output any] func(*Account, *exchange, *Input) (*Output, error)

// run calls the handler, unless the request could not be read or a fault stops it.
func (handle handler[Input, Output]) run(a *Account, x *exchange, input *Input, unreadable error) (output *Output, err error) {
	err = a.perform(x, func() error {
		switch {
		case unreadable != nil:
			return unreadable
		case x.DryRun && x.Action != RunInstances:
			return dryRunPassed()
		}
		output, err = handle(a, x, input)
		return err
	})
	return output, err
}

func ec2Operation[Input, Output any](handle handler[Input, Output]) operation {
	return queryOperation(handle, query.EncodeEC2[Output])
}

func iamOperation[Input, Output any](handle handler[Input, Output]) operation {
	return queryOperation(handle, query.EncodeIAM[Output])
}

func queryOperation[Input, Output any](handle handler[Input, Output], encode func(string, *Output) []byte) operation {
	return func(_ context.Context, a *Account, x *exchange) ([]byte, error) {
		input, err := query.Decode[Input](x.form)
		switch {
		case len(x.body) > maxFleetBytes:
			err = refusal("InvalidInput", "The request payload of %d bytes is too large", len(x.body))
		case errors.Is(err, query.ErrUnknownParameter):
			err = refusal("UnknownParameter", "%v", err)
		}
		x.Fleet, _ = any(input).(*ec2.CreateFleetInput)
		x.LaunchTemplate, _ = any(input).(*ec2.CreateLaunchTemplateInput)
		output, err := handle.run(a, x, input, err)
		if err != nil || x.Lost {
			return nil, err
		}
		return encode(x.Action.name(), output), nil
	}
}

func jsonOperation[Input, Output any](handle handler[Input, Output]) operation {
	return func(_ context.Context, a *Account, x *exchange) ([]byte, error) {
		var input Input
		var unreadable error
		if len(x.body) > 0 {
			if err := json.Unmarshal(x.body, &input); err != nil {
				unreadable = refusal("SerializationException", "%v", err)
			}
		}
		output, err := handle.run(a, x, &input, unreadable)
		if err != nil {
			return nil, err
		}
		return json.Marshal(output)
	}
}

// object is a JSON object in a reply.
type object = map[string]any

// apiError is an error as AWS reports it.
type apiError struct {
	status        int
	code, message string
}

func refusal(code, format string, args ...any) *apiError {
	return &apiError{status: http.StatusBadRequest, code: code, message: fmt.Sprintf(format, args...)}
}

func invalidValue(format string, args ...any) *apiError {
	return refusal("InvalidParameterValue", format, args...)
}

func dryRunPassed() *apiError {
	return refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set.").withStatus(http.StatusPreconditionFailed)
}

func asRefusal(err error) *apiError {
	if refused, ok := errors.AsType[*apiError](err); ok {
		return refused
	}
	return invalidValue("%v", err)
}

func (e *apiError) withStatus(status int) *apiError {
	e.status = status
	return e
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

// encode returns the body of the reply, and sets the headers that go with it.
func (e *apiError) encode(service string, header http.Header) []byte {
	details := "<Code>" + query.Escape(e.code) + "</Code><Message>" + query.Escape(e.message) + "</Message>"
	switch service {
	case "ec2":
		return []byte("<Response><Errors><Error>" + details + "</Error></Errors><RequestID>fakeaws</RequestID></Response>")
	case "iam":
		return []byte("<ErrorResponse><Error><Type>Sender</Type>" + details + "</Error><RequestId>fakeaws</RequestId></ErrorResponse>")
	}
	header.Set("X-Amzn-ErrorType", e.code)
	body, _ := json.Marshal(map[string]string{"__type": e.code, "message": e.message, "Message": e.message}) // Strings always encode.
	return body
}
