"""Changes of what the line produces: the recipe and the lot."""

from msgspec import UNSET, UnsetType

from linesvc.errors import ConflictError
from linesvc.services.context import UserContext
from linesvc.services.recipes import get_selected_number, require_recipe
from linesvc.services.validation import check_expected_state, validate_text
from linesvc.storage import lot


def select_recipe(
    context: UserContext, recipe_number: int, expected_number: int | UnsetType | None = UNSET
) -> int:
    """Store the selection for the next start. Return the product's number, for notifying a running line."""
    context.require_role("operator")
    data_directory = context.data_directory
    recipe = require_recipe(data_directory, data_directory.config.get_product_number(recipe_number))
    if recipe.is_archived:
        raise ConflictError(
            f"recipe {recipe.number} is archived", code="recipe_archived", number=recipe.number
        )
    with data_directory.disk.lock_directory(data_directory.root):
        if (selected_number := get_selected_number(data_directory)) == recipe.number:
            data_directory.recipes.select_recipe(recipe.number)  # it may have been the config's default
            return recipe.number
        check_expected_state("the selected recipe", selected_number, expected_number)
        audit_text = f"Changed over to recipe {recipe.number}, {recipe.name}"
        with context.audit_change("changeover", audit_text, recipe.number):
            data_directory.recipes.select_recipe(recipe.number)
    return recipe.number


def start_lot(context: UserContext, name: str, expected_name: str | UnsetType = UNSET) -> str:
    """Start the lot `name`, and return its normalised name. An empty name ends the current lot."""
    context.require_role("operator")
    data_directory = context.data_directory
    name = validate_text(name, "the lot name") if name.strip() else ""
    with data_directory.disk.lock_directory(data_directory.root):
        if (current_name := lot.read_current_lot(data_directory.disk).name) != name:
            check_expected_state("the lot", current_name, expected_name)
            with context.audit_change(
                "lot", f"Started lot {name}" if name else "Ended the lot", lot=name or None
            ):
                lot.start_lot(data_directory.disk, name)
    return name
